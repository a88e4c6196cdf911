// Reads DLPack's structures, and writes them for torch.
#pragma once

#include "python/interop/foreign_array.h"

namespace rle::python {

// `name` is the argument that an error names. Neither takes ownership.
ForeignArray read_dlpack(const DLManagedTensor& managed, const std::string& name);
ForeignArray read_dlpack(const DLManagedTensorVersioned& managed, const std::string& name);

// A new DLPack tensor whose deleter calls `release(owner)`. It is on the CPU if there is no index.
DLManagedTensor* export_dlpack(ArrayView view, std::optional<int32_t> cuda_index, void* owner,
                               void (*release)(void*));

}  // namespace rle::python
