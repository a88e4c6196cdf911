#include "core/blob/reader.h"

#include "core/errors.h"

namespace rle::blob {
namespace {

static_assert(sizeof(Head::start) == MessageReader::kStartWords * sizeof(uint64_t));

constexpr size_t kReachWords = sizeof(Reach) / sizeof(uint64_t);

// A reader copies the bytes of a blob unchanged, even for bools.
Dtype bits_of(Dtype dtype) { return dtype == Dtype::kBool ? Dtype::kUInt8 : dtype; }

void check_reach(const Header& header, const Payload& payload, const Reach& reach) {
  if (payload.method == Method::kRaw) return;
  const Coding coding = payload.entries.coding;
  const bool counts_match = reach.marks == header.body.count;
  if (counts_match && span_fits(coding, reach.end, header.elements)) return;
  if (payload.has_codes()) {
    refuse("blob is malformed: its ", coding == Coding::kRuns ? "lengths" : "gaps",
           " do not fit its ", header.elements, " elements and ", header.body.long_count,
           " long steps");
  }
  if (!counts_match) {
    refuse("blob is malformed: its bitmask marks ", reach.marks, " elements, but it has ",
           header.body.count, " values");
  }
  refuse("blob is malformed: its bitmask does not fit its ", header.elements, " elements");
}

}  // namespace

std::vector<Head> fetch_heads(const Kernels& kernels, Context& context,
                              std::span<const Snippet> blobs) {
  constexpr int64_t kStart = sizeof(Head::start);
  constexpr int64_t kWord = sizeof(Head::last_word);
  std::vector<Snippet> snippets;
  int64_t offset = 0;
  for (const Snippet& blob : blobs) {
    snippets.push_back({blob.data, min_of(blob.size, kStart), offset, blob.stride});
    if (blob.size >= kWord) {
      char* last = blob.data + (blob.size - kWord) * blob.stride;
      snippets.push_back({last, kWord, offset + kStart, blob.stride});
    }
    offset += sizeof(Head);
  }
  std::vector<Head> heads(blobs.size());
  kernels.fetch(context, snippets,
                {reinterpret_cast<char*>(heads.data()), static_cast<size_t>(offset)});
  return heads;
}

void check_dense_size(const Header& header, int64_t max_bytes) {
  if (header.elements <= max_bytes / width_of(header.dtype)) return;
  refuse("blob declares ", name_of(header.dtype), " of shape ", shape_text(header.shape),
         ", which takes more than max_bytes, ", max_bytes);
}

const Header& Reader::add(const char* data, int64_t size, const Head& head) {
  char* bytes = const_cast<char*>(data);
  std::span<const char> start(head.start, min_of<int64_t>(size, sizeof(head.start)));
  std::vector<char> longer;
  if (const int64_t bound = min_of(header_bound(start), size); bound > std::ssize(start)) {
    start = longer = fetch_array(kernels_, context_, bytes, bound);
  }
  Header header = parse_header(start, size);
  const Sections at = sections_of(header, header.body);
  Group& group = groups_[header.dtype];
  group.items.push_back(blobs_.size());
  group.payloads.push_back(header.body.version == 1 ? payload_of(header, at, bytes) : Payload{});
  blobs_.push_back({std::move(header), at, bytes, head.last_word});
  return blobs_.back().header;
}

// Decodes the blobs of version 2 into scratch memory. The predictors that no check needs are left
// for read_into.
void Reader::decode(Group& group, int width, uint64_t* faults) {
  std::vector<Streams> streams(group.items.size());
  bool any = false;
  for (size_t index = 0; index < streams.size(); ++index) {
    const auto& [header, at, data, last_word, values] = blobs_[group.items[index]];
    if (header.body.version == 1) continue;
    const Staged staged = stage(context_, header, header.body, values);
    group.payloads[index] = staged.payload;
    link(streams[index] = staged.streams, header, at, data);
    any = true;
  }
  if (any) kernels_.read_chunks(context_, streams, faults);
  if (any_has(Predictor::kRows, group.payloads))
    kernels_.predict_rows(context_, group.payloads, width, Direction::kDecode, faults);
}

// Kernels read the sections that tell where values go twice, so the payloads of version 1 get
// copies of those sections. The kernels that expand or apply codes are safe without a copy. See
// Note [Raced inputs].
void Reader::copy_places() {
  for (auto& [dtype, group] : groups_) {
    for (size_t index = 0; index < group.items.size(); ++index) {
      const auto& [header, at, data, last_word, values] = blobs_[group.items[index]];
      const bool is_encoding = header.kind == Kind::kRuns || header.kind == Kind::kSparseRuns;
      const int64_t bytes = at.flags - at.positions;
      if (bytes == 0 || !(is_encoding || header.body.has_bitmask())) continue;
      Payload& payload = group.payloads[index];
      auto* copy = static_cast<char*>(context_.allocate(bytes));
      if (header.body.has_bitmask()) {
        payload.stored_bitmask = std::exchange(payload.bitmask, copy);
        continue;
      }
      Batch stored(Dtype::kUInt64);
      Batch copied(Dtype::kUInt64);
      stored.add({std::exchange(payload.entries.steps.data, copy)}, bytes / 8);
      copied.add({copy}, bytes / 8);
      payload.entries.longs.column.data = copy + (at.longs - at.positions);
      kernels_.copy(context_, stored, copied)();
    }
  }
}

void Reader::locate() {
  if (check_results_ != nullptr) return;
  copy_places();
  check_results_ = zeroed_scratch<uint64_t>(kernels_, context_, blobs_.size() * (kReachWords + 3));
  auto* reaches = reinterpret_cast<Reach*>(check_results_);
  uint64_t* faults = check_results_ + blobs_.size() * kReachWords;
  for (auto& [dtype, group] : groups_) {
    decode(group, width_of(dtype), faults);
    group.located = kernels_.locate(context_, group.payloads, reaches);
    reaches += group.items.size();
    faults += group.items.size();
  }
}

Batch Reader::batch_of(Dtype dtype, const Group& group,
                       std::span<const Operand* const> tensors) const {
  Batch batch(dtype);
  for (const size_t item : group.items) {
    batch.add(tensors[item]->data, tensors[item]->layout, blobs_[item].header.elements);
  }
  return batch;
}

void Reader::check(std::span<const Operand* const> bases) {
  kernels_.together(context_, std::ssize(blobs_), [&] { check_all(bases); });
}

void Reader::check_all(std::span<const Operand* const> bases) {
  locate();
  const size_t blob_sums = blobs_.size() * (kReachWords + 1);
  const size_t base_sums = blob_sums + blobs_.size();
  const auto has_base = [&](size_t item) {
    return !bases.empty() && blobs_[item].header.kind == Kind::kDelta;
  };
  Batch words(Dtype::kUInt64);
  std::vector<PageSums> word_sums;
  for (const auto& [dtype, group] : groups_) {
    Batch base_batch(dtype);
    std::vector<PageSums> sums;
    for (const size_t item : group.items) {
      if (has_base(item)) {
        base_batch.add(bases[item]->data, bases[item]->layout, blobs_[item].header.elements);
        sums.push_back({check_results_ + base_sums + item});
      }
      if (!blobs_[item].header.has_checksum) continue;
      words.add({blobs_[item].data}, blobs_[item].at.checksum / 8);
      word_sums.push_back({check_results_ + blob_sums + item});
    }
    kernels_.checksum(context_, base_batch, sums);
  }
  kernels_.checksum(context_, words, word_sums);

  const auto results = fetch_array(kernels_, context_, check_results_, base_sums + blobs_.size());
  const auto* reaches = reinterpret_cast<const Reach*>(results.data());
  const uint64_t* faults = results.data() + blobs_.size() * kReachWords;
  // Each blob's payload, and its place in the order of the groups.
  std::vector<std::pair<const Payload*, size_t>> grouped(blobs_.size());
  size_t places = 0;
  for (const auto& [dtype, group] : groups_) {
    const Payload* payload = group.payloads.data();
    for (const size_t item : group.items) grouped[item] = {payload++, places++};
  }
  for (size_t item = 0; item < blobs_.size(); ++item) {
    last_checked_ = item;
    const Blob& blob = blobs_[item];
    const auto [payload, place] = grouped[item];
    if (blob.header.has_checksum && results[blob_sums + item] != blob.last_word) {
      refuse("blob is damaged: its bytes do not match its checksum");
    }
    if (faults[place] != 0) refuse("blob is malformed: its chunks do not decode to its streams");
    check_reach(blob.header, *payload, reaches[place]);
    if (has_base(item)) check_base(blob, *bases[item], results[base_sums + item]);
  }
}

void Reader::check_base(const Blob& blob, const Operand& base, uint64_t base_checksum) const {
  const Header& header = blob.header;
  // The format also allows the checksum of a bool base to be taken over its raw bytes.
  if (base_checksum != header.base_checksum && header.dtype == Dtype::kBool) {
    Batch bytes(Dtype::kUInt8);
    bytes.add(base.data, base.layout, header.elements);
    const PageSums sum{zeroed_scratch<uint64_t>(kernels_, context_, 1)};
    kernels_.checksum(context_, bytes, {&sum, 1});
    base_checksum = fetch_array(kernels_, context_, sum.total, 1)[0];
  }
  if (base_checksum == header.base_checksum) return;
  refuse("the tensor is not the base that the delta was made against: was a delta skipped, ",
         "or applied twice?");
}

Job Reader::read_into(std::span<const Operand* const> tensors) {
  std::vector<Job> jobs;
  kernels_.together(context_, std::ssize(blobs_), [&] { jobs = jobs_for(tensors); });
  return [jobs = std::move(jobs)] {
    for (const Job& job : jobs) job();
  };
}

std::vector<Job> Reader::jobs_for(std::span<const Operand* const> tensors) {
  locate();
  std::vector<Job> jobs;
  for (const auto& [dtype, group] : groups_) {
    const Batch& all = batches_.emplace_back(batch_of(dtype, group, tensors));
    // All bases are read before any is written, as they may overlap.
    if (any_has(Predictor::kBase, group.payloads))
      kernels_.predict_from_bases(context_, group.payloads, group.located, all, Direction::kDecode);
    if (any_has(Predictor::kAlternate, group.payloads))
      kernels_.alternate(context_, group.payloads, width_of(dtype));
    jobs.push_back(kernels_.unpack(context_, group.payloads, group.located, all));

    Batch& raw_values = batches_.emplace_back(bits_of(dtype));
    Batch& raw_tensors = batches_.emplace_back(bits_of(dtype));
    auto item = group.items.begin();
    for (const Payload& payload : group.payloads) {
      const Operand& tensor = *tensors[*item++];
      if (payload.method != Method::kRaw) continue;
      raw_values.add(payload.entries.values, payload.size);
      raw_tensors.add(tensor.data, tensor.layout, payload.size);
    }
    jobs.push_back(kernels_.copy(context_, raw_values, raw_tensors));
  }
  return jobs;
}

void Reader::read_entries(char* values, char* steps) {
  const auto& [dtype, group] = *groups_.begin();
  const Payload& payload = group.payloads[0];
  Batch stored(bits_of(dtype));
  Batch output(bits_of(dtype));
  stored.add(payload.entries.values, payload.entries.capacity);
  output.add({values}, payload.entries.capacity);
  kernels_.copy(context_, stored, output)();
  kernels_.unpack_steps(context_, payload, group.located,
                        {steps, 1, blobs_[0].header.step_dtype()});
}

std::vector<char*> Reader::list_changes(std::span<uint32_t* const> places) {
  std::vector<char*> values(blobs_.size());
  for (const auto& [dtype, group] : groups_) {
    std::vector<uint32_t*> group_places;
    for (const size_t item : group.items) {
      values[item] = group.payloads[group_places.size()].entries.values.data;
      group_places.push_back(places[item]);
    }
    kernels_.list_places(context_, group.payloads, group.located, group_places);
  }
  return values;
}

}  // namespace rle::blob
