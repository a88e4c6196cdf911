// The dispatch table of the CPU kernels. See Note [Instruction sets] in target.h.
#pragma once

#include <string_view>

namespace rle::cpu {

class TileKernels;
class BlobTileKernels;
class PixelKernels;
class BlockKernels;

struct InstructionSet {
  const char* name;
  bool (*supported)();  // Whether this processor supports the set.
  const TileKernels& tiles;
  const BlobTileKernels& blobs;
  const PixelKernels& pixels;
  const BlockKernels& blocks;
};

// The best instruction set that this processor supports, unless RLE_INSTRUCTION_SET or
// use_instruction_set forces another.
const InstructionSet& instruction_set();

// Throws if the name is unknown, or if this processor does not support that instruction set.
void use_instruction_set(std::string_view name);

}  // namespace rle::cpu
