#include "core/blob/writer.h"

#include <map>

#include "core/errors.h"

namespace rle::blob {
namespace {

// A blob whose form is being chosen.
struct Draft {
  Header header;
  Sections at{};
  char* data = nullptr;

  Draft(Kind kind, std::span<const int64_t> shape, Dtype dtype, bool checksum) {
    if (shape.size() > kMaxDims) {
      refuse("a blob holds at most ", kMaxDims, " dims, but got ", shape.size());
    }
    header = {kind, dtype, {shape.begin(), shape.end()}, checked_numel(shape, "shape"), checksum};
    at.end = kInt64Max;
  }

  // Takes the body if it is smaller than the best so far.
  void consider(const Header::Body& body) {
    const Sections sections = sections_of(header, body);
    if (sections.end >= at.end) return;
    header.body = body;
    at = sections;
  }

  void consider_codes(Method method, int64_t count, const LongCounts& longs) {
    const int long_width = longs.past32 > 0 ? 8 : longs.past16 > 0 ? 4 : 2;
    for (const int code_width : {1, 2, 4}) {
      const int64_t long_count = longs.at(code_width);
      consider({method, count, code_width, long_count > 0 ? long_width : 0, long_count});
    }
  }

  void choose(const Survey& survey) {
    constexpr Method kMethods[kMarkings] = {Method::kSparse, Method::kFlagged, Method::kRuns};
    header.base_checksum = survey.base_checksum;
    consider({Method::kRaw, header.elements});
    for (int marking = 0; marking < (header.kind == Kind::kDelta ? 1 : kMarkings); ++marking) {
      const Summary& summary = survey.summaries[marking];
      consider_codes(kMethods[marking], summary.count, summary.all_longs(bias_of(marking)));
      consider({kMethods[marking], summary.count});
    }
  }

  Payload payload() const { return payload_of(header, at, data); }
};

// Allocates the blobs and writes their headers. Zeroes the last word of each section, which clears
// the padding and starts the checksum at 0.
void begin(const Kernels& kernels, Context& context, std::span<Draft> drafts,
           const Output& output) {
  constexpr int64_t kWord = 8;
  std::string host(kWord, '\0');
  std::vector<Snippet> snippets;
  for (auto& [header, at, data] : drafts) {
    data = output.allocate(at.end);
    snippets.push_back({data, at.values, std::ssize(host)});
    host += write_header(header);
    int64_t start = at.values;
    for (const int64_t end : {at.positions, at.longs, at.flags, at.checksum, at.end}) {
      if (end > start) snippets.push_back({data + end - kWord, kWord});
      start = end;
    }
  }
  kernels.store(context, snippets, host);
}

void finish(const Kernels& kernels, Context& context, std::span<const Draft> drafts) {
  if (!drafts[0].header.has_checksum) return;
  Batch words(Dtype::kUInt64);
  std::vector<uint64_t*> sums;
  for (const Draft& draft : drafts) {
    words.add({draft.data}, draft.at.checksum / 8);
    sums.push_back(reinterpret_cast<uint64_t*>(draft.data + draft.at.checksum));
  }
  kernels.checksum(context, words, sums);
}

// The sources of one dtype.
struct Group {
  explicit Group(Dtype dtype) : tensors(dtype), bases(dtype) {}

  std::vector<size_t> items;
  Batch tensors;
  Batch bases;
  const void* surveyed = nullptr;
};

void pack(const Kernels& kernels, Context& context, const Group& group,
          std::span<const Source> sources, std::span<const Draft> drafts) {
  std::vector<Payload> payloads;
  Batch raw_tensors(group.tensors.dtype());
  Batch raw_values(group.tensors.dtype());
  for (const size_t item : group.items) {
    const Payload& payload = payloads.emplace_back(drafts[item].payload());
    if (payload.method != Method::kRaw) continue;
    raw_tensors.add(sources[item].tensor->data, sources[item].tensor->layout, payload.size);
    raw_values.add(payload.entries.values, payload.size);
  }
  if (raw_tensors.items().count < std::ssize(payloads)) {
    kernels.pack(context, group.tensors, group.surveyed, payloads);
  }
  kernels.copy(context, raw_tensors, raw_values)();
}

}  // namespace

void write_tensors(const Kernels& kernels, Context& context, std::span<const Source> sources,
                   const Output& output) {
  const bool deltas = sources[0].base != nullptr;
  std::vector<Draft> drafts;
  std::map<Dtype, Group> groups;
  for (const auto& [shape, dtype, tensor, base] : sources) {
    Group& group = groups.try_emplace(dtype, dtype).first->second;
    group.items.push_back(drafts.size());
    drafts.emplace_back(deltas ? Kind::kDelta : Kind::kTensor, shape, dtype, output.checksum);
    group.tensors.add(tensor->data, tensor->layout, drafts.back().header.elements);
    if (deltas) group.bases.add(base->data, base->layout, drafts.back().header.elements);
  }

  // The surveys of all groups lie side by side, so that they cost one wait.
  auto* surveys = zeroed_scratch<Survey>(kernels, context, sources.size());
  Survey* next = surveys;
  for (auto& [dtype, group] : groups) {
    group.surveyed = kernels.survey(context, group.tensors, deltas ? &group.bases : nullptr, next);
    next += group.items.size();
  }
  const std::vector<Survey> found = fetch_array(kernels, context, surveys, sources.size());
  auto survey = found.begin();
  for (const auto& [dtype, group] : groups) {
    for (const size_t item : group.items) drafts[item].choose(*survey++);
  }

  begin(kernels, context, drafts, output);
  for (const auto& [dtype, group] : groups) pack(kernels, context, group, sources, drafts);
  finish(kernels, context, drafts);
}

void write_entries(const Kernels& kernels, Context& context, const Entries& entries,
                   const EntryIndex& index, std::span<const int64_t> shape, const Output& output) {
  const bool sparse = entries.coding == Coding::kSparse;
  const Method method = sparse ? Method::kSparse : Method::kRuns;
  const Dtype dtype = entries.values.dtype;
  Draft draft(sparse ? Kind::kSparseRuns : Kind::kRuns, shape, dtype, output.checksum);
  draft.consider_codes(method, entries.capacity, kernels.count_longs(context, entries, index));
  if (sparse) draft.consider({method, entries.capacity});  // A bitmask cannot hold empty runs.
  begin(kernels, context, {&draft, 1}, output);

  const Payload payload = draft.payload();
  Batch given(dtype);
  Batch stored(dtype);
  given.add(entries.values, entries.capacity);
  stored.add(payload.entries.values, entries.capacity);
  kernels.copy(context, given, stored)();
  kernels.pack_steps(context, entries, index, payload);
  finish(kernels, context, {&draft, 1});
}

}  // namespace rle::blob
