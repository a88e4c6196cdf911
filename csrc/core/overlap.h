// Exact tests for tensors that overlap in memory. They search the strides and allocate nothing.
#pragma once

#include "core/layout.h"

namespace rle {

// How many elements fit from the lowest address to the highest, both included.
int64_t extent_of(const Layout& layout);

bool overlaps_itself(const Layout& layout);

// The memory that a tensor occupies. `width` is its element size in bytes.
struct Footprint {
  const void* data;
  const Layout& layout;
  int width;
};

bool overlap(const Footprint& a, const Footprint& b);

}  // namespace rle
