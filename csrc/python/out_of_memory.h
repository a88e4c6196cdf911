#pragma once

namespace rle::python {

// Makes the operators and this module raise torch.OutOfMemoryError when memory runs out.
void install_out_of_memory_error();

}  // namespace rle::python
