#include "core/blob/writer.h"

#include <map>

#include "core/blob/plan.h"
#include "core/errors.h"

namespace rle::blob {
namespace {

// Writes each item's values and places to its payload, and applies the predictor. Items whose
// payload is empty are skipped.
using Fill = std::function<void(std::span<const Payload>)>;

// Summing pages early saves a second read of the blob, which only costs time once the blob no
// longer fits the cache. Clearing a blob's `done` flags costs a launch, so only a single blob gets
// them.
PageSums page_sums(const Kernels& kernels, Context& context, const BlobPlan& plan,
                   size_t blob_count) {
  constexpr int64_t kCachedBytes = 1 << 20;
  const bool has_done_flags = blob_count == 1 && plan.at.end > kCachedBytes;
  return {reinterpret_cast<uint64_t*>(plan.data + plan.at.checksum), plan.data,
          has_done_flags
              ? zeroed_scratch<uint8_t>(kernels, context, ceil_div(plan.at.end, kPageBytes))
              : nullptr};
}

// Allocates the blobs and writes their headers. Zeroes the last word of each section, which clears
// the padding and starts the checksum at 0.
void begin(const Kernels& kernels, Context& context, std::span<BlobPlan> plans,
           const Output& output) {
  constexpr int64_t kWord = 8;
  std::vector<int64_t> sizes;
  for (const BlobPlan& plan : plans) sizes.push_back(plan.at.end);
  const std::vector<char*> places = output.allocate(sizes);
  std::string host(kWord, '\0');
  std::vector<Snippet> snippets;
  auto place = places.begin();
  for (BlobPlan& plan : plans) {
    const Sections& at = plan.at;
    plan.data = *place++;
    if (plan.header.has_checksum) plan.sums = page_sums(kernels, context, plan, plans.size());
    snippets.push_back({plan.data, at.values, std::ssize(host)});
    host += write_header(plan.header);
    int64_t start = at.values;
    for (const int64_t end :
         {at.positions, at.longs, at.flags, at.sizes, at.chunks, at.checksum, at.end}) {
      if (end > start) snippets.push_back({plan.data + end - kWord, kWord});
      start = end;
    }
  }
  kernels.store(context, snippets, host);
}

void finish(const Kernels& kernels, Context& context, std::span<const BlobPlan> plans) {
  if (!plans[0].header.has_checksum) return;
  Batch words(Dtype::kUInt64);
  std::vector<PageSums> sums;
  for (const BlobPlan& plan : plans) {
    words.add({plan.data}, plan.at.checksum / 8);
    sums.push_back(plan.sums);
  }
  kernels.checksum(context, words, sums);
}

// The plans' bodies of version 2, which are coded before their blobs are allocated.
class Trials {
 public:
  // `sources` is empty for an encoding.
  Trials(const Kernels& kernels, Context& context, std::span<BlobPlan> plans,
         std::span<const Source> sources, const Fill& fill)
      : kernels_(kernels), context_(context) {
    std::vector<Payload> payloads(plans.size());
    for (size_t item = 0; item < plans.size(); ++item) {
      BlobPlan& plan = plans[item];
      if (!plan.trial) continue;
      const bool in_place = plan.trial->method == Method::kRaw && can_borrow(sources[item]);
      const Staged staged =
          stage(context, plan.header, *plan.trial, in_place ? sources[item].tensor->data : nullptr);
      if (!in_place) payloads[item] = staged.payload;
      streams_.push_back(staged.streams);
      plans_.push_back(&plan);
    }
    if (plans_.empty()) return;
    fill(payloads);
    std::vector<int64_t> bytes(plans_.size());
    measured_ = kernels.measure_chunks(context, streams_, bytes.data());
    for (size_t index = 0; index < bytes.size(); ++index) plans_[index]->settle(bytes[index]);
  }

  // Writes the trials that turned out smaller than version 1.
  void write() {
    for (size_t index = 0; index < plans_.size(); ++index) {
      const BlobPlan& plan = *plans_[index];
      if (plan.header.body.version == 2) link(streams_[index], plan.header, plan.at, plan.data);
      streams_[index].sums = plan.sums;
    }
    if (!plans_.empty()) kernels_.write_chunks(context_, streams_, measured_);
  }

 private:
  static bool can_borrow(const Source& source) {
    return source.tensor->layout.contiguous() && source.dtype != Dtype::kBool &&
           width_of(source.dtype) <= kMaxBorrowedWidth;
  }

  const Kernels& kernels_;
  Context& context_;
  std::vector<BlobPlan*> plans_;
  std::vector<Streams> streams_;
  const void* measured_ = nullptr;
};

void write(const Kernels& kernels, Context& context, std::span<BlobPlan> plans,
           std::span<const Source> sources, const Output& output, const Fill& fill) {
  Trials trials(kernels, context, plans, sources, fill);
  begin(kernels, context, plans, output);
  trials.write();
  std::vector<Payload> payloads;
  for (const BlobPlan& plan : plans) {
    const bool has_sections = plan.at.sizes > plan.at.values;
    payloads.push_back(has_sections ? payload_of(plan.header, plan.at, plan.data) : Payload{});
    payloads.back().sums = plan.sums;
  }
  fill(payloads);
  finish(kernels, context, plans);
}

// Takes the sources through the pipeline, in a batch for each dtype.
class Packer {
 public:
  Packer(const Kernels& kernels, Context& context, std::span<const Source> sources)
      : kernels_(kernels), context_(context), sources_(sources) {}

  // Returns the MaskStats of each source, and waits for the device.
  std::span<const MaskStats> gather_stats(bool finds_third_values) {
    for (size_t item = 0; item < sources_.size(); ++item) {
      const auto& [shape, dtype, tensor, base] = sources_[item];
      Group& group = groups_.try_emplace(dtype, dtype).first->second;
      const int64_t size = checked_numel(shape, "shape");
      group.items.push_back(item);
      group.tensors.add(tensor->data, tensor->layout, size);
      if (base != nullptr) group.bases.add(base->data, base->layout, size);
    }
    // The statistics of all groups lie side by side, so that they cost one wait.
    auto* item_stats = zeroed_scratch<MaskStats>(kernels_, context_, sources_.size());
    MaskStats* next = item_stats;
    for (auto& [dtype, group] : groups_) {
      group.masked = kernels_.gather_stats(context_, group.tensors, group.bases_or_null(), next);
      if (finds_third_values && dtype != Dtype::kBool)
        kernels_.find_third_values(context_, group.tensors, next);
      next += group.items.size();
    }
    const std::vector<MaskStats> fetched =
        fetch_array(kernels_, context_, item_stats, sources_.size());
    item_stats_.resize(fetched.size());
    auto next_fetched = fetched.begin();
    for (const auto& [dtype, group] : groups_) {
      for (const size_t item : group.items) item_stats_[item] = *next_fetched++;
    }
    return item_stats_;
  }

  // See Fill. Unless all payloads are raw, gather_stats must have been called.
  void fill(std::span<const Payload> payloads) const {
    for (const auto& [dtype, group] : groups_) pack(group, payloads);

    std::map<Dtype, std::pair<Batch, Batch>> raw;
    for (size_t item = 0; item < payloads.size(); ++item) {
      const Payload& payload = payloads[item];
      if (payload.method != Method::kRaw || payload.size == 0) continue;
      const auto& [shape, dtype, tensor, base] = sources_[item];
      auto& [from, to] = raw.try_emplace(dtype, dtype, dtype).first->second;
      from.add(tensor->data, tensor->layout, payload.size);
      to.add(payload.entries.values, payload.size);
    }
    // Only a single blob has `done` flags for its pages.
    const std::span<const PageSums> sums(&payloads[0].sums, payloads.size() == 1 ? 1 : 0);
    for (const auto& [dtype, pair] : raw) kernels_.copy(context_, pair.first, pair.second, sums)();
  }

 private:
  struct Group {
    explicit Group(Dtype dtype) : tensors(dtype), bases(dtype) {}

    std::vector<size_t> items;
    Batch tensors;
    Batch bases;
    const void* masked = nullptr;

    const Batch* bases_or_null() const { return bases.items().count > 0 ? &bases : nullptr; }
  };

  void pack(const Group& group, std::span<const Payload> all) const {
    std::vector<Payload> payloads;
    for (const size_t item : group.items) {
      payloads.push_back(all[item]);
      payloads.back().is_delta = sources_[item].base != nullptr;
      payloads.back().is_kept = !item_stats_[item].lacks[all[item].marking()];
    }
    if (std::ranges::count(payloads, Method::kRaw, &Payload::method) == std::ssize(payloads))
      return;
    kernels_.pack(context_, group.tensors, group.bases_or_null(), group.masked, payloads);
    if (any_has(Predictor::kRows, payloads))
      kernels_.predict_rows(context_, payloads, group.tensors.width(), Direction::kEncode, nullptr);
  }

  const Kernels& kernels_;
  Context& context_;
  std::span<const Source> sources_;
  std::map<Dtype, Group> groups_;
  std::vector<MaskStats> item_stats_;
};

std::vector<BlobPlan> plans_of(std::span<const Source> sources, const Output& output) {
  std::vector<BlobPlan> plans;
  for (const auto& [shape, dtype, tensor, base] : sources) {
    plans.emplace_back(base != nullptr ? Kind::kDelta : Kind::kTensor, shape, dtype,
                       output.checksum);
  }
  return plans;
}

}  // namespace

std::vector<int64_t> write_tensors(const Kernels& kernels, Context& context,
                                   std::span<const Source> sources, const Output& output) {
  std::vector<BlobPlan> plans = plans_of(sources, output);
  Packer packer(kernels, context, sources);
  std::vector<int64_t> marked;
  kernels.together(context, std::ssize(sources), [&] {
    for (const MaskStats& stats :
         packer.gather_stats(output.level > 0 && sources[0].base == nullptr)) {
      BlobPlan& plan = plans[marked.size()];
      plan.choose(stats);
      if (output.level > 0) plan.choose_trial(stats);
      marked.push_back(stats.summaries[kAnyBit].count);
    }
    write(kernels, context, plans, sources, output, std::bind_front(&Packer::fill, &packer));
  });
  return marked;
}

void write_raw_tensors(const Kernels& kernels, Context& context, std::span<const Source> sources,
                       const Output& output) {
  std::vector<BlobPlan> plans = plans_of(sources, output);
  for (BlobPlan& plan : plans) {
    plan.choose_raw();
    if (output.level > 0) plan.choose_trial();
  }
  const Packer packer(kernels, context, sources);
  kernels.together(context, std::ssize(sources), [&] {
    write(kernels, context, plans, sources, output, std::bind_front(&Packer::fill, &packer));
  });
}

void write_entries(const Kernels& kernels, Context& context, const Entries& entries,
                   const EntryIndex& index, const LongCounts& longs, std::span<const int64_t> shape,
                   const Output& output) {
  const Dtype dtype = entries.values.dtype;
  BlobPlan plan(entries.coding == Coding::kSparse ? Kind::kSparseRuns : Kind::kRuns, shape, dtype,
                output.checksum);
  plan.choose(entries.coding, entries.capacity, longs);
  if (output.level > 0) plan.choose_trial(longs);

  // The steps may have changed since they were checked, so what is written of them is summed as a
  // reader would. See Note [Raced inputs] in core/errors.h.
  Reach* reach = nullptr;
  const Fill fill = [&](std::span<const Payload> payloads) {
    if (payloads[0].method == Method::kRaw) return;
    Batch input(dtype);
    Batch stored(dtype);
    input.add(entries.values, entries.capacity);
    stored.add(payloads[0].entries.values, entries.capacity);
    kernels.copy(context, input, stored)();
    kernels.pack_steps(context, entries, index, payloads[0]);
    reach = zeroed_scratch<Reach>(kernels, context, 1);
    kernels.locate(context, payloads, reach);
    if (any_has(Predictor::kRows, payloads))
      kernels.predict_rows(context, payloads, width_of(dtype), Direction::kEncode, nullptr);
  };
  kernels.together(context, 1, [&] { write(kernels, context, {&plan, 1}, {}, output, fill); });
  if (reach == nullptr) return;
  const Reach written = fetch_array(kernels, context, reach, 1)[0];
  if (written.marks != entries.capacity ||
      !span_fits(entries.coding, written.end, plan.header.elements))
    input_changed();
}

}  // namespace rle::blob
