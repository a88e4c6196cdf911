// CUB's encoder. It stands apart from platform.h, since its headers take seconds to compile.
#pragma once

#include <cub/device/device_run_length_encode.cuh>
#include <iterator>

#include "cuda/platform.h"

namespace rle::cuda {

// An output iterator that calls sink(index, value).
template <class T, class Sink>
struct SinkIterator {
  using iterator_category = std::random_access_iterator_tag;
  using value_type = T;
  using difference_type = int64_t;
  using pointer = void;

  struct reference {
    Sink sink;
    int64_t index;

    RLE_HOST_DEVICE void operator=(const T& value) const { sink(index, value); }
  };

  Sink sink;
  int64_t first = 0;

  RLE_HOST_DEVICE reference operator[](int64_t index) const { return {sink, first + index}; }
  RLE_HOST_DEVICE reference operator*() const { return {sink, first}; }
  RLE_HOST_DEVICE SinkIterator operator+(int64_t offset) const { return {sink, first + offset}; }
};

// Calls values(i, value) and lengths(i, length) for each run of at least one element, and counts
// the runs. Reads the elements once.
template <class T, class Values, class Lengths>
void encode_in_one_pass(Context& context, const T* elements, int size, Values values,
                        Lengths lengths, int64_t* count) {
  size_t bytes = 0;
  const auto encode = [&](void* storage) {
    check(cub::DeviceRunLengthEncode::Encode(
              storage, bytes, elements, SinkIterator<T, Values>{values},
              SinkIterator<int32_t, Lengths>{lengths}, count, size, stream_of(context)),
          "encode");
  };
  encode(nullptr);  // This only tells how much scratch it needs.
  encode(context.allocate(static_cast<int64_t>(bytes)));
}

}  // namespace rle::cuda
