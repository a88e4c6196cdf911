#pragma once

#include "core/blob/kernels.h"

namespace rle::cpu {

class CpuBlobKernels final : public blob::Kernels {
 public:
  // bytes.cpp
  void* zeroed_scratch(Context&, int64_t bytes) const override;
  void fetch(Context&, std::span<const blob::Snippet>, std::span<char> host) const override;
  void store(Context&, std::span<const blob::Snippet>, std::span<const char> host) const override;
  blob::Job copy(Context&, const blob::Batch& from, const blob::Batch& to,
                 std::span<const blob::PageSums>) const override;
  void checksum(Context&, const blob::Batch&, std::span<const blob::PageSums>) const override;
  // pack.cpp
  const void* gather_stats(Context&, const blob::Batch&, const blob::Batch* bases,
                           blob::MaskStats*) const override;
  void pack(Context&, const blob::Batch&, const blob::Batch* bases, const void* masked,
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
  // predict.cpp
  void find_third_values(Context&, const blob::Batch&, blob::MaskStats*) const override;
  void predict_from_bases(Context&, std::span<const blob::Payload>, const void* located,
                          const blob::Batch& bases, blob::Direction) const override;
  void predict_rows(Context&, std::span<const blob::Payload>, int width, blob::Direction,
                    uint64_t* faults) const override;
  void alternate(Context&, std::span<const blob::Payload>, int width) const override;
  // chunks.cpp
  const void* measure_chunks(Context&, std::span<const blob::Streams>, int64_t*) const override;
  void write_chunks(Context&, std::span<const blob::Streams>, const void* measured) const override;
  void read_chunks(Context&, std::span<const blob::Streams>, uint64_t* faults) const override;
  // message.cpp
  void seal_message(Context&, const blob::Message&, std::span<const char> host_head) const override;
  void fetch_message(Context&, blob::MessageReader, std::span<uint64_t> host) const override;
  // cells.cpp
  void list_places(Context&, std::span<const blob::Payload>, const void* located,
                   std::span<uint32_t* const> places) const override;
  void select_changes(Context&, std::span<const blob::Selection>, std::span<const blob::Range>,
                      std::span<uint32_t> host_numbers, bool writes) const override;
  blob::Job visit_cells(Context&, std::span<const blob::Cell>, std::span<const blob::Axis>,
                        blob::Pass) const override;
};

}  // namespace rle::cpu
