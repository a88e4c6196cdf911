// Instantiates the kernels of every family for one instruction set.
#pragma once

#include "cpu/blob/tiles_for.h"
#include "cpu/coco/pixel_kernels_for.h"
#include "cpu/segments/reducer_for.h"
#include "cpu/simd/instruction_set.h"
#include "cpu/simd/tile_kernels_for.h"

namespace rle::cpu::RLE_SIMD_NAMESPACE {

// `Simd` holds the primitives that portable.h describes.
template <class Simd>
struct InstructionSetFor {
  static constexpr TileKernelsFor<Simd> kTiles{};
  static constexpr BlobTileKernelsFor<Simd> kBlobs{};
  static constexpr PixelKernelsFor<Simd> kPixels{};
  static constexpr BlockKernelsFor kBlocks{};

  static constexpr InstructionSet table(bool (*supported)()) {
    return {Simd::kName, supported, kTiles, kBlobs, kPixels, kBlocks};
  }
};

}  // namespace rle::cpu::RLE_SIMD_NAMESPACE
