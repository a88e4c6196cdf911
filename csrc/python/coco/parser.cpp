#include "python/coco/parser.h"

namespace rle::python {

DictParser::DictParser(py::handle objects, std::string_view name)
    : name_(name), single_(is_mapping(objects)) {
  const py::tuple dicts =
      single_ ? py::tuple() : items_of(py::reinterpret_borrow<py::object>(objects));
  const int64_t masks = single_ ? 1 : std::ssize(dicts);
  rles_.reserve(masks);
  for_each_mask(masks, name, [&](int64_t mask) {
    rles_.push_back(read_dict(single_ ? objects : PyTuple_GET_ITEM(dicts.ptr(), mask)));
    max_edges_ += rles_.back().max_edges();
  });
}

coco::Size DictParser::common_size(std::optional<coco::Size> wanted) const {
  const coco::Size common = wanted.value_or(rles_.empty() ? coco::Size{} : size(0));
  for_each_mask(count(), name_, [&](int64_t mask) {
    const auto [height, width] = size(mask);
    if (height == common.height && width == common.width) return;
    refuse("all masks must have one size, [", common.height, ", ", common.width, "], but it has [",
           height, ", ", width, "]");
  });
  return common;
}

ParsedMasks DictParser::parse_all() const {
  ParsedMasks masks;
  masks.edges.room(max_edges_);
  masks.offsets.resize(count() + 1);
  for_each([&](int64_t mask) {
    rles_[mask].read(masks.edges);
    masks.offsets[mask + 1] = masks.edges.size();
  });
  return masks;
}

}  // namespace rle::python
