// The host twin of csrc/cuda/platform_encoder.h.
#pragma once

#include "cuda/platform.h"

namespace rle::cuda {

template <class T, class Values, class Lengths>
void encode_in_one_pass(Context& /*context*/, const T* elements, int size, Values values,
                        Lengths lengths, int64_t* count) {
  emulator::run(emulator::Work::kLaunch, [&] {
    *count = 0;
    for (int begin = 0, end = 1; end <= size; ++end) {
      if (end < size && elements[end] == elements[begin]) continue;
      values(*count, elements[begin]);
      lengths((*count)++, end - begin);
      begin = end;
    }
  });
}

}  // namespace rle::cuda
