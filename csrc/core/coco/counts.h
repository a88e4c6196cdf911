// COCO's counts, as a list and as a string. See Note [Edges] in core/coco/edges.h.
//
// Counts alternate background and foreground, background first, and sum to the number of pixels.
// A string holds each count from the fourth on as its difference from the count two before. Each
// number is cut into 5-bit groups, low group first, and each group is a character with 48 added.
// Bit 0x20 says that more groups follow, and bit 0x10 of the last group is the sign.
// [1, 20, 1, 3] is "1d01_O".
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "core/coco/edges.h"

namespace rle::coco {

// The most edges that `length` counts or characters can give.
constexpr int64_t max_edges(int64_t length) { return length + 1; }

// Both write the edges and return their number. `pixels` is at most kMaxPixels. They refuse
// malformed counts, naming the cause. Whitespace around a string is ignored.
int64_t read_counts(std::span<const int64_t> counts, int64_t pixels, uint32_t* edges);
int64_t read_string(std::string_view text, int64_t pixels, uint32_t* edges);

// A difference of two counts has 33 bits.
inline constexpr int kMaxGroups = 7;

constexpr int64_t max_characters(MaskRuns runs) { return (2 * runs.count + 1) * kMaxGroups; }

// Returns the number of characters written.
int64_t write_string(MaskRuns runs, int64_t pixels, char* text);

}  // namespace rle::coco
