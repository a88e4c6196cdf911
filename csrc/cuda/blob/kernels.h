#pragma once

#include "core/blob/kernels.h"

namespace rle::cuda {

class CudaBlobKernels final : public blob::Kernels {
 public:
  // bytes.cu
  void fetch(Context&, void* host, const void* device, int64_t bytes) const override;
  void store(Context&, void* device, const void* host, int64_t bytes) const override;
  void flatten(Context&, const blob::Elements& from, char* to) const override;
  void unflatten(Context&, const char* from, const blob::Elements& to) const override;
  void checksum(Context&, const blob::Elements&, uint64_t* result) const override;
  // pack.cu
  blob::Survey survey(Context&, const blob::Elements&, const Operand* base,
                      Bits128 flag_bit) const override;
  void pack(Context&, const blob::Elements&, const blob::Survey&, blob::Marking,
            const blob::Packing&) const override;
  // unpack.cu
  blob::MarkCounts count_marks(Context&, const char* mask, int64_t size) const override;
  void unpack(Context&, const blob::Unpacking&, const blob::Elements& out) const override;
  void gaps_of_mask(Context&, const char* mask, int64_t size, const int64_t* running,
                    const blob::Numbers& gaps) const override;
  // steps.cu
  void mask_of_gaps(Context&, const blob::Numbers& gaps, char* mask, int64_t size) const override;
  blob::LongCounts count_longs(Context&, const blob::Numbers& steps) const override;
  void narrow(Context&, const blob::Numbers& steps, const blob::NarrowSteps& out) const override;
  void widen(Context&, const blob::NarrowSteps&, const blob::Numbers& out) const override;
};

}  // namespace rle::cuda
