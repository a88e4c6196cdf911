// Exact tests for shared memory. They search the strides and allocate nothing.
#pragma once

#include "core/layout.h"

namespace rle {

// Elements from the first address to the last, both included.
int64_t extent_of(const Layout& layout);

bool overlaps_itself(const Layout& layout);

struct Footprint {
  const void* data;
  const Layout& layout;
  int width;
};

bool overlap(const Footprint& a, const Footprint& b);

}  // namespace rle
