// The functions of rle.coco.mask. They are often called for one small mask at a time, so they use
// neither torch nor threads.
#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>

#include "core/coco/geometry.h"
#include "core/coco/merge.h"
#include "core/coco/polygons.h"
#include "python/coco/bindings.h"
#include "python/coco/parser.h"

namespace rle::python {
namespace {

using ColumnMajor = py::array_t<uint8_t, py::array::f_style>;

py::object dict_with_bytes(coco::MaskRuns runs, coco::Size size) {
  char small[1024];
  const int64_t most = coco::max_characters(runs);
  const auto large =
      most > std::ssize(small) ? std::make_unique_for_overwrite<char[]>(most) : nullptr;
  char* text = large ? large.get() : small;
  return new_dict(size, py::bytes(text, coco::write_string(runs, size.height * size.width, text)));
}

// The first of `size` bytes from `at` on that is not zero, or `size`.
int64_t skip_zeros(const uint8_t* bytes, int64_t at, int64_t size) {
  constexpr int kBlock = 64;
  for (uint64_t word = 0; size - at >= 8; at += 8) {
    std::memcpy(&word, bytes + at, 8);
    if (word != 0) return at + std::countr_zero(word) / 8;
    for (; size - at >= 8 + kBlock; at += kBlock) {
      uint64_t words[kBlock / 8];
      std::memcpy(words, bytes + at + 8, kBlock);
      for (const uint64_t more : words) word |= more;
      if (word != 0) break;
    }
  }
  while (at < size && bytes[at] == 0) ++at;
  return at;
}

void encode_bytes(const uint8_t* bytes, int64_t size, coco::EdgeList& edges) {
  coco::EdgeSink sink(edges);
  for (int64_t begin = skip_zeros(bytes, 0, size); begin < size;) {
    // The first pixel is not read again, so the run has it even if another thread has cleared it.
    const void* zero = std::memchr(bytes + begin + 1, 0, size - begin - 1);
    const int64_t end = zero != nullptr ? static_cast<const uint8_t*>(zero) - bytes : size;
    sink.add(begin, end);
    begin = skip_zeros(bytes, end, size);
  }
}

// rle/coco/mask.py converts other arrays.
py::object encode_array(const py::array& bimask) {
  const py::dtype dtype = bimask.dtype();
  if (dtype.itemsize() != 1 || (dtype.kind() != 'u' && dtype.kind() != 'b') ||
      (bimask.flags() & py::array::f_style) == 0) {
    return py::none();
  }
  if (bimask.ndim() != 2 && bimask.ndim() != 3) {
    refuse("bimask must have shape (H, W) or (H, W, N), but has ", bimask.ndim(), " dims");
  }
  const coco::Size size{bimask.shape(0), bimask.shape(1)};
  const int64_t pixels = coco::checked_pixels(size.height, size.width);
  coco::EdgeList edges;
  const auto dict_of = [&](int64_t mask) {
    edges.clear();
    encode_bytes(static_cast<const uint8_t*>(bimask.data()) + mask * pixels, pixels, edges);
    return dict_with_bytes(edges.only_mask(), size);
  };
  if (bimask.ndim() == 2) return dict_of(0);
  py::list dicts;
  for (int64_t mask = 0; mask < bimask.shape(2); ++mask) dicts.append(dict_of(mask));
  return dicts;
}

ColumnMajor decode_dicts(py::handle objects) {
  const DictParser parser(objects, "rleObjs");
  const ParsedMasks masks = parser.parse_all();
  const auto [height, width] = parser.common_size();
  ColumnMajor dense =
      parser.single() ? ColumnMajor({height, width}) : ColumnMajor({height, width, parser.count()});
  for (int64_t mask = 0; mask < parser.count(); ++mask) {
    uint8_t* pixels = static_cast<uint8_t*>(static_cast<py::array&>(dense).mutable_data()) +
                      mask * height * width;
    std::memset(pixels, 0, height * width);
    const coco::MaskRuns runs = masks.list()[mask];
    for (int64_t run = 0; run < runs.count; ++run) {
      std::memset(pixels + runs.begin(run), 1, runs.end(run) - runs.begin(run));
    }
  }
  return dense;
}

py::object areas_of(py::handle objects, std::string_view name) {
  const DictParser parser(objects, name);
  Array<uint32_t> areas(parser.count());
  uint32_t* data = areas.mutable_data();
  parser.parse_each([&](int64_t mask, coco::MaskRuns runs) {
    data[mask] = static_cast<uint32_t>(coco::area_of(runs));
  });
  if (!parser.single()) return areas;
  return py::reinterpret_steal<py::object>(PySequence_GetItem(areas.ptr(), 0));
}

Array<double> boxes_of(py::handle objects, std::string_view name) {
  const DictParser parser(objects, name);
  Array<double> boxes =
      parser.single() ? Array<double>(4) : Array<double>({parser.count(), int64_t{4}});
  double* next = boxes.mutable_data();
  parser.parse_each([&](int64_t mask, coco::MaskRuns runs) {
    const coco::Extent box = coco::extent_of(runs, parser.size(mask).height);
    for (const int64_t number : {box.left, box.top, box.right - box.left, box.bottom - box.top}) {
      *next++ = static_cast<double>(number);
    }
  });
  return boxes;
}

py::object merge_dicts(py::handle objects, py::handle intersect) {
  const DictParser parser(objects, "rleObjs");
  if (parser.count() == 0) return new_dict({}, py::bytes());
  const ParsedMasks masks = parser.parse_all();
  const coco::Size size = parser.common_size();
  coco::EdgeList merged;
  coco::merge(masks.list(), py::bool_(py::reinterpret_borrow<py::object>(intersect)), merged);
  return dict_with_bytes(merged.only_mask(), size);
}

std::vector<double> read_box_list(py::handle objects, const char* name) {
  if (Array<double>::check_(objects)) {  // Only a shortcut.
    const auto array = py::reinterpret_borrow<Array<double>>(objects);
    if (array.ndim() == 2 && array.shape(1) == 4)
      return {array.data(), array.data() + array.size()};
  }
  std::vector<double> numbers;
  const py::tuple boxes = items_of(to_builtin(objects));
  numbers.reserve(4 * boxes.size());
  for_each_mask(std::ssize(boxes), name, [&](int64_t box) {
    read_numbers(boxes[box], "a box", numbers);
    if (std::ssize(numbers) != 4 * (box + 1)) {
      refuse("a box must have 4 numbers, but has ", std::ssize(numbers) - 4 * box);
    }
  });
  return numbers;
}

// x, y, width and height.
double box_iou(const double* a, const double* b, bool crowd) {
  const double width = std::fmin(a[2] + a[0], b[2] + b[0]) - std::fmax(a[0], b[0]);
  const double height = std::fmin(a[3] + a[1], b[3] + b[1]) - std::fmax(a[1], b[1]);
  if (width <= 0 || height <= 0) return 0;
  const double shared = width * height;
  return shared / (crowd ? a[2] * a[3] : a[2] * a[3] + b[2] * b[3] - shared);
}

// Calls iou(row, column, crowd) for each pair.
template <class Iou>
py::object iou_matrix(int64_t rows, int64_t columns, py::handle iscrowd, const Iou& iou) {
  std::vector<double> crowds;
  read_numbers(iscrowd, "pyiscrowd", crowds);
  if (std::ssize(crowds) != columns) {
    refuse("pyiscrowd must have a flag for each of the ", columns, " items of gt, but has ",
           crowds.size());
  }
  py::array_t<double, py::array::f_style> ious({rows, columns});
  double* next = ious.mutable_data();
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row) *next++ = iou(row, column, crowds[column] != 0);
  }
  return ious;
}

py::object first_of(py::handle objects) {
  auto first = py::reinterpret_steal<py::object>(PySequence_GetItem(objects.ptr(), 0));
  if (!first) throw py::error_already_set();
  return first;
}

py::object ious_of(py::handle dt, py::handle gt, py::handle iscrowd) {
  if (PyDict_Check(dt.ptr()) || PyDict_Check(gt.ptr())) {
    throw py::type_error("dt and gt must be lists of RLE dicts or of boxes, but got a dict");
  }
  if (py::len(dt) == 0 || py::len(gt) == 0) return py::list();
  const bool masks = is_mapping(first_of(dt));
  if (masks != is_mapping(first_of(gt)))
    throw py::type_error("dt and gt must both be RLE dicts, or both boxes");
  if (!masks) {
    const std::vector<double> a = read_box_list(dt, "dt");
    const std::vector<double> b = read_box_list(gt, "gt");
    return iou_matrix(std::ssize(a) / 4, std::ssize(b) / 4, iscrowd,
                      [&](int64_t row, int64_t column, bool crowd) {
                        return box_iou(&a[4 * row], &b[4 * column], crowd);
                      });
  }
  const DictParser parsers[] = {{dt, "dt"}, {gt, "gt"}};
  const ParsedMasks parsed[] = {parsers[0].parse_all(), parsers[1].parse_all()};
  const int64_t height = parsers[1].common_size(parsers[0].common_size()).height;
  const coco::MaskList a = parsed[0].list();
  const coco::MaskList b = parsed[1].list();
  std::vector<coco::Extent> extents;
  extents.reserve(a.count + b.count);
  for (const coco::MaskList& side : {a, b}) {
    for (int64_t mask = 0; mask < side.count; ++mask) {
      extents.push_back(coco::extent_of(side[mask], height));
    }
  }
  return iou_matrix(a.count, b.count, iscrowd, [&](int64_t row, int64_t column, bool crowd) {
    const coco::Extent& other = extents[a.count + column];
    const int64_t overlap = extents[row].meets(other) ? coco::overlap_of(a[row], b[column]) : 0;
    return coco::iou_of(overlap, extents[row], other, crowd);
  });
}

// A dict, a box or a ring, or a list of one of those. As in pycocotools, only an array holds boxes:
// in a list, four numbers are a ring of two points.
py::object convert_objects(py::handle pyobj, py::handle height, py::handle width) {
  const auto side_of = [](py::handle side) {
    const auto number = whole_number(side);
    if (!number) refuse("h and w must be whole numbers, but got ", short_text(side));
    return *number;
  };
  const coco::Size size{side_of(height), side_of(width)};
  coco::checked_pixels(size.height, size.width);
  coco::EdgeList edges;
  coco::Rasterizer rasterizer;
  std::vector<double> numbers;
  const bool is_dict = PyDict_Check(pyobj.ptr());
  const bool is_array = !is_dict && !is_list(pyobj) && py::hasattr(pyobj, "shape");
  const py::tuple shape = is_array ? py::tuple(pyobj.attr("shape")) : py::tuple();
  const bool boxes = !shape.empty() && whole_number(shape[shape.size() - 1]) == 4;
  int64_t longest = 0;
  bool has_dict = false;
  const auto convert = [&](py::handle object) {
    edges.clear();
    if (is_mapping(object)) {
      has_dict = true;
      const Rle rle = read_dict(object);
      rle.read(edges);
      return dict_with_bytes(edges.only_mask(), {rle.height, rle.width});
    }
    numbers.clear();
    read_ring(object, numbers);
    if (boxes && numbers.size() == 4) {
      coco::draw_box(std::span<const double, 4>(numbers), size, edges);
    } else {
      rasterizer.draw_ring(numbers, size, edges);
      longest = max_of<int64_t>(longest, std::ssize(numbers));
    }
    return dict_with_bytes(edges.only_mask(), size);
  };

  const py::tuple items = is_dict ? py::tuple() : items_of(to_builtin(pyobj));
  const bool single =
      is_dict || (!items.empty() && PySequence_Check(items[0].ptr()) == 0 && !is_mapping(items[0]));
  const bool whole = single || are_points(pyobj, items);
  py::list dicts;
  for_each_mask(whole ? 1 : std::ssize(items), "pyobj", [&](int64_t index) {
    dicts.append(convert(whole ? pyobj : PyTuple_GET_ITEM(items.ptr(), index)));
  });
  if (!has_dict) require_a_ring(longest);
  return single ? py::object(dicts[0]) : py::object(dicts);
}

}  // namespace

void bind_coco_stand_in(py::module_& module) {
  module.def("mask_encode", &encode_array);
  module.def("mask_decode", &decode_dicts);
  module.def("mask_area", &areas_of);
  module.def("mask_bbox", &boxes_of);
  module.def("mask_merge", &merge_dicts);
  module.def("mask_iou", &ious_of);
  module.def("mask_convert", &convert_objects);
}

}  // namespace rle::python
