// Sorts the runs of a label map into masks, on the host.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace rle::coco {

// The indices of the labels that are not `skipped`, by rising label and then by index. There must
// be fewer than 2^32 labels.
std::vector<uint32_t> order_of_labels(std::span<const int64_t> labels,
                                      std::optional<int64_t> skipped);

}  // namespace rle::coco
