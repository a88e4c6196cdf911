// Brings the description of a call's tensors to its kernels. A list's tables are copied to the
// device. A single tensor needs no copy, so a CUDA graph can capture its call.
#pragma once

#include <algorithm>
#include <bit>
#include <vector>

#include "core/items.h"
#include "cuda/launch.h"
#include "cuda/vectors.h"

namespace rle::cuda {

inline Items on_device(Context& context, Items items) {
  if (items.starts != nullptr) items.starts = upload(context, items.starts, items.count + 1);
  return items;
}

inline Operand on_device(Context& context, const Items& items, Operand operand) {
  if (operand.list != nullptr) {
    operand.list = upload(context, operand.list, items.count);
    operand.layouts = upload(context, operand.layouts, operand.layout_count);
  }
  return operand;
}

// Divides numbers below 2^31 by multiplying (Granlund and Montgomery). A default Divider gives 0.
struct Divider {
  uint32_t factor = 0;
  int shift = 0;

  // The divisor must be from 2 to 2^31 - 1.
  static Divider by(int64_t divisor) {
    const int bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(divisor - 1)));
    return {static_cast<uint32_t>(ceil_div(int64_t{1} << (31 + bits), divisor)), bits - 1};
  }

  RLE_DEVICE uint32_t divide(uint32_t number) const {
    return static_cast<uint32_t>(uint64_t{number} * factor >> 32) >> shift;
  }
};

struct WarpTile : Tile {
  int64_t first;  // Its first element, counted over all items.
  // How many elements the item has from there on. In the padding of a ragged item this is 0 or
  // less; see ragged_tiling.
  int64_t left;
};

// A Tiling that finds a tile without a 64-bit division, which would dominate the work on a small
// one.
struct WarpTiling : Tiling {
  Divider per_item;
  const int64_t* ends = nullptr;  // The end of each item, if the items differ in size.

  // Needs the whole warp.
  RLE_DEVICE WarpTile operator[](int index) const {
    int item = 0;
    int skipped = index;
    int64_t start = 0;
    int64_t size = items.common_size;
    if (first_tiles != nullptr) {
      item = warp_last_at_most(0, static_cast<int>(items.count), index,
                               [this](int later) { return first_tiles[later]; });
      skipped -= static_cast<int>(first_tiles[item]);
      start = items.starts[item];
      size = ends[item] - start;
    } else if (items.count > 1) {
      item = tiles_per_item > 1 ? static_cast<int>(per_item.divide(index)) : index;
      skipped -= item * static_cast<int>(tiles_per_item);
      start = item * size;
      if (ends != nullptr) size = ends[item] - start;
    }
    const int64_t begin = int64_t{skipped} * tile_size;
    const int64_t left = size - begin;
    const bool ends_item = left <= tile_size;
    return {{item, begin, ends_item ? static_cast<int>(left) : tile_size, ends_item},
            start + begin,
            left};
  }
};

inline WarpTiling warp_tiling(Context& context, const Items& items, int tile_size) {
  std::vector<int64_t> table;
  Tiling tiling = make_tiling(items, tile_size, table);
  if (items.starts != nullptr) tiling.first_tiles = upload(context, table.data(), items.count + 1);
  tiling.items = on_device(context, items);
  return {tiling, Divider::by(clamped<int64_t>(tiling.tiles_per_item, 2, INT32_MAX)),
          items.starts != nullptr ? tiling.items.starts + 1 : nullptr};
}

// Element `index` of the view's item.
RLE_DEVICE char* element_at(const ItemView& view, int64_t index, int width) {
  return view.data + view.layout->locate(view.origin + index).offset * width;
}

// A layout in a form that takes few instructions. Element i lies i * stride bytes from the first,
// plus a jump for each row and each plane before it.
struct Rows {
  int64_t stride = 0;
  int64_t row_jump = 0;
  int64_t plane_jump = 0;
  Divider per_row;
  Divider per_plane;
  int length = INT32_MAX;
  bool known = false;    // False for over three dims or 2^31 elements, which need the Layout.
  bool packed = false;   // Each row is contiguous, and at least one vector long.
  bool aligned = false;  // Packed, and the rows' lengths and distances are multiples of 16 bytes.
  bool rising = false;   // Each row lies after the one before.

  static Rows of(const Layout& layout, int width) {
    constexpr int64_t kVector = sizeof(Vector);
    Rows rows;
    if (layout.rank > 3) return rows;
    const int64_t* sizes = layout.sizes;
    const int64_t* strides = layout.strides;
    if (layout.rank > 1) {
      if (sizes[0] * sizes[1] * (layout.rank > 2 ? sizes[2] : 1) > INT32_MAX) return rows;
      rows.length = static_cast<int>(sizes[0]);
      rows.per_row = Divider::by(sizes[0]);
      rows.row_jump = (strides[1] - sizes[0] * strides[0]) * width;
    }
    if (layout.rank > 2) {
      rows.per_plane = Divider::by(sizes[1]);
      rows.plane_jump = (strides[2] - sizes[1] * strides[1]) * width;
    }
    const int64_t row_bytes = layout.rank > 1 ? sizes[0] * width : kVector;
    rows.stride = strides[0] * width;
    rows.known = true;
    rows.packed = strides[0] == 1 && row_bytes >= kVector;
    rows.aligned = rows.packed && (row_bytes | rows.row_jump | rows.plane_jump) % kVector == 0;
    rows.rising = rows.row_jump >= 0 && rows.row_jump + rows.plane_jump >= 0;
    return rows;
  }
};

// Whether every item is contiguous and begins at a multiple of 16. Such tensors have kernels of
// their own, in which strides cost no registers.
inline bool is_packed(const Items& items, const Operand& operand, int width) {
  if (operand.list == nullptr) {
    const bool starts_at_zero = items.count <= 1 && items.ends == nullptr;
    return operand.layout.contiguous() && is_vector_aligned(operand.data) &&
           (starts_at_zero || items.common_size * width % int64_t{sizeof(Vector)} == 0);
  }
  return std::all_of(operand.list, operand.list + items.count, [&](const Operand::Listed& item) {
    return operand.layouts[item.layout].contiguous() && is_vector_aligned(item.data);
  });
}

// One argument, as the kernels that work by tiles take it.
struct Tensors {
  Operand operand;
  int width = 0;
  bool packed = false;
  Rows rows;
  const Rows* listed_rows = nullptr;  // One for each of a list's layouts.
};

// `packed` chooses the kind of kernel, and must be false unless is_packed holds.
inline Tensors tensors_on_device(Context& context, const Items& items, const Operand& operand,
                                 int width, bool packed) {
  Tensors tensors{operand, width, packed, {}, nullptr};
  if (operand.list == nullptr) {
    tensors.rows = Rows::of(operand.layout, width);
  } else if (packed) {
    tensors.operand.list = upload(context, operand.list, items.count);
    tensors.operand.layouts = nullptr;
  } else {
    std::vector<Rows> rows;
    rows.reserve(operand.layout_count);
    for (int64_t layout = 0; layout < operand.layout_count; ++layout) {
      rows.push_back(Rows::of(operand.layouts[layout], width));
    }
    tensors.operand = on_device(context, items, operand);
    tensors.listed_rows = upload(context, rows.data(), operand.layout_count);
  }
  return tensors;
}

inline Tensors tensors_on_device(Context& context, const Items& items, const Operand& operand,
                                 int width) {
  return tensors_on_device(context, items, operand, width, is_packed(items, operand, width));
}

// Calls `body.operator()<kPacked>()`.
template <class Body>
void with_packing(bool packed, const Body& body) {
  return packed ? body.template operator()<true>() : body.template operator()<false>();
}

}  // namespace rle::cuda
