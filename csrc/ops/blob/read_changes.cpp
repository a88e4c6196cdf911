// The operator that decodes a message, and stages the changes of each cell.
#include <array>
#include <tuple>

#include "ops/blob/cells.h"

namespace rle::ops {
namespace {

// Decodes the blobs of a message, and gives each cell its changes. The first cell that is a whole
// piece has them decoded straight into arena 0. Any other has them picked into arena 1.
class ChangeReader {
 public:
  struct Request {
    int64_t blob;  // Cells of the same blob follow each other.
    int64_t begin;
    int64_t end;
  };

  struct Result : StagedRow {
    blob::CellSum sum;  // Of the values, if every element has one.
  };

  ChangeReader(Call& call, std::span<Result> results)
      : call_(call), kernels_(call.backend().blobs), reader_(kernels_, call), results_(results) {}

  void add(const Request& request, Dtype dtype, const blob::Snippet& message,
           const blob::Head& head, std::span<const int64_t>& geometry) {
    if (pieces_.empty() || pieces_.back().blob != request.blob) open(request, message, head);
    Piece& piece = pieces_.back();
    const blob::Header& header = *piece.header;
    if (header.dtype != dtype)
      refuse("a blob for ", name_of(dtype), " is of ", name_of(header.dtype));
    const CellGeometry& cell_geometry = geometries_.emplace_back(geometry, header.shape);
    piece_of_.push_back(pieces_.size() - 1);
    if (cell_geometry.size() == header.elements && piece.owner == nullptr) {
      piece.owner = &results_[geometries_.size() - 1];
      reserve(*piece.owner, 0, header, header.body.count);
    }
  }

  // Waits once, and once more if it picks changes from a list or sums the values of a raw blob.
  std::array<Tensor, 2> read() {
    decode();
    pick();
    return arenas_;
  }

 private:
  struct Piece {
    int64_t blob;
    const blob::Header* header;
    Result* owner = nullptr;
  };

  static bool is_raw(const blob::Header& header) {
    return header.body.method == blob::Method::kRaw;
  }

  void open(const Request& request, const blob::Snippet& message, const blob::Head& head) {
    if (request.begin < 0 || request.begin % 8 != 0 || request.end < request.begin ||
        request.end > message.size) {
      refuse("a blob lies outside the message");
    }
    const blob::Header& header =
        reader_.add(message.data + request.begin, request.end - request.begin, head);
    if (header.kind != blob::Kind::kDelta && !is_raw(header))
      refuse("a blob is neither a delta nor a raw tensor");
    if (header.elements > INT32_MAX) refuse("a blob has 2^31 elements or more");
    pieces_.push_back({request.blob, &header});
  }

  void reserve(Result& result, int arena, const blob::Header& header, int64_t count) {
    const auto take = [&](int64_t bytes) {
      return std::exchange(sizes_[arena], sizes_[arena] + (bytes / 16 + 1) * 16);
    };
    const bool adds = header.body.predictor == blob::Predictor::kBase;
    const int64_t places = is_raw(header) ? -1 : take(count * int64_t{sizeof(uint32_t)});
    result = {{arena, places, take(count * width_of(header.dtype)), count, adds ? 1 : 0}, {}};
  }

  char* values_of(const Result& result) const {
    return data_of<char>(arenas_[result.arena]) + result.values;
  }
  uint32_t* places_of(const Result& result) const {
    return reinterpret_cast<uint32_t*>(data_of<char>(arenas_[result.arena]) + result.places);
  }

  void decode() {
    arenas_[0] = call_.empty(sizes_[0], Dtype::kUInt8);
    for (const auto& [blob, header, owner] : pieces_) {
      if (owner != nullptr) reader_.decode_values_into(values_of(*owner), places_.size());
      places_.push_back(is_raw(*header)    ? nullptr
                        : owner != nullptr ? places_of(*owner)
                                           : call_.scratch<uint32_t>(header->body.count));
    }
    reader_.check();
  }

  // Returns for each chunk how many changes of its cell come before it.
  std::vector<uint32_t> count_selected(std::vector<blob::Selection>& selections,
                                       std::vector<blob::Range>& ranges) {
    int64_t chunks = 0;
    for (size_t cell = 0; cell < results_.size(); ++cell) {
      const size_t piece = piece_of_[cell];
      const blob::Header& header = *pieces_[piece].header;
      if (pieces_[piece].owner == &results_[cell]) continue;
      if (is_raw(header)) {
        reserve(results_[cell], 1, header, geometries_[cell].size());
        continue;
      }
      selections.push_back({.places = places_[piece],
                            .values = values_[piece],
                            .count = header.body.count,
                            .width = width_of(header.dtype),
                            .first_chunk = chunks});
      geometries_[cell].bound(selections.back(), ranges);
      selected_.push_back(cell);
      chunks += ceil_div(header.body.count, blob::Selection::kChunkSize);
    }
    std::vector<uint32_t> numbers(chunks);
    if (chunks > 0) kernels_.select_changes(call_, selections, ranges, numbers, false);
    auto number = numbers.begin();
    for (size_t item = 0; item < selections.size(); ++item) {
      uint32_t count = 0;
      const auto end = number + ceil_div(selections[item].count, blob::Selection::kChunkSize);
      for (; number != end; ++number) count += std::exchange(*number, count);
      const size_t cell = selected_[item];
      reserve(results_[cell], 1, *pieces_[piece_of_[cell]].header, count);
    }
    return numbers;
  }

  void pick() {
    std::vector<blob::Selection> selections;
    std::vector<blob::Range> ranges;
    CellCopies copies;
    std::vector<blob::Cell> dense;
    std::vector<blob::Axis> axes;
    blob::CellSums* sums = nullptr;
    kernels_.together(call_, std::ssize(results_), [&] {
      values_ = reader_.list_changes(places_);
      std::vector<uint32_t> numbers = count_selected(selections, ranges);
      arenas_[1] = call_.empty(sizes_[1], Dtype::kUInt8);
      for (size_t item = 0; item < selections.size(); ++item) {
        selections[item].picked_places = places_of(results_[selected_[item]]);
        selections[item].picked_values = values_of(results_[selected_[item]]);
      }
      if (!numbers.empty()) kernels_.select_changes(call_, selections, ranges, numbers, true);

      sums = blob::zeroed_scratch<blob::CellSums>(kernels_, call_, results_.size());
      for (size_t cell = 0; cell < results_.size(); ++cell) {
        copy_values(cell, copies);
        if (results_[cell].places >= 0) continue;
        const CellGeometry& cell_geometry = geometries_[cell];
        dense.push_back(cell_geometry.cell(values_of(results_[cell]),
                                           pieces_[piece_of_[cell]].header->dtype,
                                           packed_strides(cell_geometry.sizes()), axes));
        dense.back().sums_all = true;
        dense.back().sums = sums + cell;
      }
      std::vector<blob::Job> jobs;
      copies.append_jobs(call_, jobs);
      jobs.push_back(kernels_.visit_cells(call_, dense, axes, blob::Pass::kRead));
      for (const blob::Job& job : jobs) job();
    });
    if (dense.empty()) return;
    const auto totals = blob::fetch_array(kernels_, call_, sums, results_.size());
    for (size_t cell = 0; cell < totals.size(); ++cell) results_[cell].sum = totals[cell].all;
  }

  // Copies what is neither decoded in place nor selected.
  void copy_values(size_t cell, CellCopies& copies) const {
    const Result& result = results_[cell];
    const blob::Header& header = *pieces_[piece_of_[cell]].header;
    const char* values = values_[piece_of_[cell]];
    const int width = width_of(header.dtype);
    const Layout packed = CellCopies::packed(result.count);
    if (result.arena == 0 && header.body.version == 1) {
      copies.add(width, values, packed, values_of(result), packed, result.count);
    } else if (result.arena == 1 && is_raw(header)) {
      const Shape strides = packed_strides(header.shape);
      copies.add(width, values + geometries_[cell].offset(strides) * width,
                 collapse(geometries_[cell].sizes(), strides), values_of(result), packed,
                 result.count);
    }
  }

  Call& call_;
  const blob::Kernels& kernels_;
  blob::Reader reader_;
  std::span<Result> results_;
  std::vector<Piece> pieces_;
  std::vector<uint32_t*> places_;  // For each piece, as are the values.
  std::vector<char*> values_;
  std::vector<CellGeometry> geometries_;  // For each cell, as is its piece.
  std::vector<size_t> piece_of_;
  std::vector<size_t> selected_;  // The cell of each selection.
  std::array<int64_t, 2> sizes_{};
  std::array<Tensor, 2> arenas_;
};

// For each cell, `tensors` has its destination, which is not touched, and `table` a
// ChangeReader::Request. `heads` has a row for each blob of the message. Returns the two arenas,
// and a ChangeReader::Result for each cell.
std::tuple<Tensor, Tensor, Tensor> read_changes(Tensor data, Tensors tensors, Tensor heads,
                                                Tensor table, Tensor geometry) {
  Call call(data, "message");
  const blob::Snippet message = bytes_of_blob(call, data);
  if (!message.is_word_aligned()) refuse("message must be contiguous and aligned to 8 bytes");
  const auto all_heads = host_rows<const blob::Head>(heads, "heads");
  const auto requests = host_rows<const ChangeReader::Request>(table, "table");
  std::span<const int64_t> numbers = host_rows<const int64_t>(geometry, "geometry");
  if (requests.empty() || requests.size() != tensors.size())
    refuse("table must have a row for each of one or more tensors");
  const Shape shape{std::ssize(requests), sizeof(ChangeReader::Result) / sizeof(int64_t)};
  const Tensor results = empty_on({DeviceKind::kCpu, -1}, shape, Dtype::kInt64);
  ChangeReader reader(call, {data_of<ChangeReader::Result>(results), requests.size()});
  for (size_t cell = 0; cell < requests.size(); ++cell) {
    const ChangeReader::Request request = requests[cell];
    if (request.blob < 0 || request.blob >= std::ssize(all_heads)) refuse("a blob has no head");
    reader.add(request, dtype_of(tensors[cell], "a destination"), message, all_heads[request.blob],
               numbers);
  }
  const auto [whole, picked] = reader.read();
  return {whole, picked, results};
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def(
      "_read_changes(Tensor message, Tensor[] tensors, Tensor heads, Tensor table, "
      "Tensor geometry) -> (Tensor whole, Tensor picked, Tensor staged)");
}

RLE_REGISTER_KERNELS(library) { library.impl("_read_changes", RLE_BOX(&read_changes)); }

}  // namespace rle::ops
