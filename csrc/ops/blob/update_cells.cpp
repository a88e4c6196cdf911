// The operator that sums cells, and writes their staged changes.
#include <algorithm>
#include <list>

#include "ops/blob/cells.h"

namespace rle::ops {
namespace {

// NOLINTNEXTLINE(performance-enum-size): It is a column of an int64 table.
enum class CellCheck : int64_t { kNone, kAll, kChanged };

struct UpdateRow {
  int64_t tensor;
  int64_t round;  // Cells of one round do not overlap, and lower rounds are written first.
  CellCheck check;
  blob::CellSum expected;
  StagedRow staged;
};

// The cells of one device. A cell of round 0 with a list of changes is checked as it is written,
// which saves a pass over memory, and is undone if any check fails. All other checks come first.
class CellUpdate {
 public:
  CellUpdate(const Tensor& first, size_t rows) : call(first, "a destination"), rows_(rows) {}

  void add(size_t item, const UpdateRow& row, const Tensor& tensor, const CellGeometry& geometry,
           Tensors& arenas, bool writes) {
    const Dtype dtype = dtype_of(tensor, "a destination");
    const int width = width_of(dtype);
    if (&tensor != last_tensor_) last_data_ = call.write(tensor, "a destination");
    last_tensor_ = &tensor;
    char* data = last_data_ + geometry.offset(strides_of(tensor)) * width;
    blob::Cell cell = geometry.cell(data, dtype, strides_of(tensor), axes_);
    items_.push_back(item);
    const StagedRow& staged = row.staged;
    const bool is_dense = staged.places < 0;
    if (staged.count < 0 || staged.count > cell.size || (is_dense && staged.count != cell.size))
      refuse("a cell of ", cell.size, " elements cannot have ", staged.count, " changes");
    if (staged.count > 0) cell.values = in_arena(arenas, staged, staged.values, width);
    if (staged.count > 0 && !is_dense) {
      cell.count = staged.count;
      cell.places = reinterpret_cast<uint32_t*>(in_arena(arenas, staged, staged.places, 4));
      cell.adds = staged.adds != 0;
    }
    const bool is_first = writes && row.round == 0 && !is_dense;
    if (is_first || row.check != CellCheck::kNone) {
      blob::Cell checked = cell;
      checked.sums_all = row.check == CellCheck::kAll;
      if (checked.sums_all && writes && !is_first) checked.count = 0;
      (is_first ? first_ : read_).add(checked, item);
    }
    if (!writes || is_first) return;
    Round& round = rounds_[row.round];
    if (!is_dense) return round.lists.add(cell, rows_ + item);
    round.copies.add(width, cell.values, CellCopies::packed(cell.size), data,
                     collapse(geometry.sizes(), strides_of(tensor)), cell.size);
  }

  // Takes all memory, so that it cannot run out once a weight is written.
  void prepare() {
    const blob::Kernels& kernels = call.backend().blobs;
    kernels.together(call, std::ssize(items_), [&] {
      sums_ = blob::zeroed_scratch<blob::CellSums>(kernels, call, 2 * rows_);
      const auto job_for = [&](Listed& listed, blob::Pass pass) {
        for (size_t cell = 0; cell < listed.cells.size(); ++cell)
          listed.cells[cell].sums = sums_ + listed.slots[cell];
        return kernels.visit_cells(call, listed.cells, axes_, pass);
      };
      checks_ = {job_for(read_, blob::Pass::kRead), job_for(first_, blob::Pass::kWrite)};
      undo = job_for(first_, blob::Pass::kUndo);
      for (auto& [number, round] : rounds_) {
        round.copies.append_jobs(call, writes_);
        writes_.push_back(job_for(round.lists, blob::Pass::kWrite));
      }
    });
    fetched_.resize(2 * rows_);
  }

  // Waits for the device.
  void check(std::span<blob::CellSums> results) {
    for (const blob::Job& job : checks_) job();
    if (read_.cells.empty() && first_.cells.empty()) return;
    fetch();
    for (const size_t item : items_) results[item] = fetched_[item];
  }

  // Waits for the device if it writes. The weights are then ready on every stream, and no stream
  // still reads the arenas.
  void finish(std::span<blob::CellSums> results) {
    for (const blob::Job& job : writes_) job();
    if (!rounds_.empty()) fetch();
    for (const auto& [number, round] : rounds_) {
      for (const size_t slot : round.lists.slots) results[slot - rows_] = fetched_[slot];
    }
  }

  Call call;
  blob::Job undo;

 private:
  struct Listed {
    std::vector<blob::Cell> cells;
    std::vector<size_t> slots;  // Of their sums.

    void add(const blob::Cell& cell, size_t slot) {
      cells.push_back(cell);
      slots.push_back(slot);
    }
  };

  struct Round {
    Listed lists;
    CellCopies copies;
  };

  char* in_arena(Tensors& arenas, const StagedRow& staged, int64_t offset, int width) {
    if (staged.arena < 0 || staged.arena >= std::ssize(arenas)) refuse("a cell has no arena");
    auto [known, is_new] = arenas_.try_emplace(staged.arena);
    if (is_new) known->second = bytes_of_blob(call, arenas[staged.arena]);
    const blob::Snippet& bytes = known->second;
    if (bytes.stride != 1 || offset < 0 || staged.count * width > bytes.size - offset ||
        reinterpret_cast<uintptr_t>(bytes.data + offset) % 16 != 0) {
      refuse("the changes of a cell must lie in their arena, aligned to 16 bytes");
    }
    return bytes.data + offset;
  }

  void fetch() {
    const auto bytes = static_cast<int64_t>(fetched_.size() * sizeof(blob::CellSums));
    call.backend().maps.fetch(call, fetched_.data(), sums_, bytes);
  }

  size_t rows_;
  std::vector<size_t> items_;
  const Tensor* last_tensor_ = nullptr;
  char* last_data_ = nullptr;
  std::map<int64_t, blob::Snippet> arenas_;
  std::vector<blob::Axis> axes_;
  Listed read_;
  Listed first_;
  std::map<int64_t, Round> rounds_;
  blob::CellSums* sums_ = nullptr;  // For each row's check, and then for each row's later write.
  std::vector<blob::CellSums> fetched_;
  std::vector<blob::Job> checks_;
  std::vector<blob::Job> writes_;
};

// Each call restores the device that it found, so the last one must go first.
struct CellUpdates : std::list<CellUpdate> {
  ~CellUpdates() {
    while (!empty()) pop_back();
  }

  template <class Visit>
  void for_each(const Visit& visit) {
    for (CellUpdate& update : *this) {
      update.call.activate();
      visit(update);
    }
  }
};

// `table` has an UpdateRow for each cell, and `sums` gets its blob::CellSums. Without `applied`,
// this only takes the sums that the rows check. With it, it writes all cells and sets `applied`, or
// refuses the first row whose sum is not the expected one and leaves all as they were. The results
// go to the arguments, because an interrupt just after the call would lose a returned one.
void update_cells(Tensors tensors, Tensors arenas, Tensor table, Tensor geometry, Tensor sums,
                  const OptionalTensor& applied) {
  char* flag = applied ? flag_in(*applied) : nullptr;
  const auto rows = host_rows<const UpdateRow>(table, "table");
  const auto results = host_rows<blob::CellSums>(sums, "sums");
  std::span<const int64_t> numbers = host_rows<const int64_t>(geometry, "geometry");
  if (results.size() != rows.size()) refuse("sums must have a row for each of table");
  std::ranges::fill(results, blob::CellSums{});
  CellUpdates updates;
  for (size_t item = 0; item < rows.size(); ++item) {
    const UpdateRow row = rows[item];
    if (row.tensor < 0 || row.tensor >= std::ssize(tensors)) refuse("a cell has no tensor");
    const Tensor& tensor = tensors[row.tensor];
    const auto found = std::ranges::find(updates, device_of(tensor, "a destination"),
                                         [](const CellUpdate& each) { return each.call.device(); });
    CellUpdate& update =
        found != updates.end() ? *found : updates.emplace_back(tensor, rows.size());
    update.add(item, row, tensor, CellGeometry(numbers, shape_of(tensor)), arenas, flag != nullptr);
  }
  updates.for_each([](CellUpdate& update) { update.prepare(); });
  updates.for_each([&](CellUpdate& update) { update.check(results); });
  if (flag == nullptr) return;
  for (size_t item = 0; item < rows.size(); ++item) {
    const CellCheck check = rows[item].check;
    const blob::CellSum sum = check == CellCheck::kAll ? results[item].all : results[item].before;
    if (check == CellCheck::kNone || sum == rows[item].expected) continue;
    updates.for_each([](CellUpdate& update) { update.undo(); });
    refuse("at item ", item, ": the cell does not have the expected sum");
  }
  updates.for_each([&](CellUpdate& update) { update.finish(results); });
  *flag = 1;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def(
      "_update_cells(Tensor(a!)[] tensors, Tensor(b!)[] arenas, Tensor table, Tensor geometry, "
      "Tensor(c!) sums, Tensor(d!)? applied) -> ()");
}

RLE_REGISTER_KERNELS(library) { library.impl("_update_cells", RLE_BOX(&update_cells)); }

}  // namespace rle::ops
