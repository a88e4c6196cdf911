#pragma once

#include "core/blob/kernels.h"

namespace rle::cpu {

class CpuBlobKernels final : public blob::Kernels {
 public:
  // bytes.cpp
  void* zeroed_scratch(Context&, int64_t bytes) const override;
  void fetch(Context&, std::span<const blob::Snippet>, std::span<char> host) const override;
  void store(Context&, std::span<const blob::Snippet>, std::span<const char> host) const override;
  blob::Job copy(Context&, const blob::Batch& from, const blob::Batch& to) const override;
  void checksum(Context&, const blob::Batch&, std::span<uint64_t* const> sums) const override;
  // pack.cpp
  const void* survey(Context&, const blob::Batch&, const blob::Batch* bases,
                     blob::Survey*) const override;
  void pack(Context&, const blob::Batch&, const void* surveyed,
            std::span<const blob::Payload>) const override;
  // steps.cpp
  blob::LongCounts count_longs(Context&, const Entries&, const EntryIndex&) const override;
  void pack_steps(Context&, const Entries&, const EntryIndex&, const blob::Payload&) const override;
  // unpack.cpp
  const void* locate(Context&, std::span<const blob::Payload>, blob::Reach*) const override;
  blob::Job unpack(Context&, std::span<const blob::Payload>, const void* located,
                   const blob::Batch& out) const override;
  void unpack_steps(Context&, const blob::Payload&, const void* located,
                    const Column& steps) const override;
};

}  // namespace rle::cpu
