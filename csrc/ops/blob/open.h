// What the operators that take or make blobs share.
#pragma once

#include "core/blob/reader.h"
#include "core/blob/writer.h"
#include "core/errors.h"
#include "ops/dense.h"

namespace rle::ops {

// Checks that a tensor can be a blob on the call's device, and tells where its bytes are.
blob::Snippet bytes_of_blob(const Call& call, Tensor& blob);

// Gives a blob to the reader. Without its `head`, this waits for the device.
const blob::Header& open_blob(Call& call, blob::Reader& reader, Tensor& blob,
                              const blob::Head* head = nullptr);

// Has a writer append each of its blobs to `blobs`, as a tensor of its own.
inline blob::Output into_new_tensors(const Call& call, bool checksum, int64_t level,
                                     Tensors& blobs) {
  if (level != 0 && level != 1) refuse("level must be 0 or 1, but got ", level);
  return {checksum, static_cast<int>(level), [&](std::span<const int64_t> sizes) {
            std::vector<char*> places;
            for (const int64_t bytes : sizes)
              places.push_back(data_of<char>(blobs.emplace_back(call.empty(bytes, Dtype::kUInt8))));
            return places;
          }};
}

}  // namespace rle::ops
