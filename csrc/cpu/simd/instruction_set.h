#pragma once

#include <cstdint>
#include <string_view>

namespace rle::cpu {

enum class InstructionSet : uint8_t { kPortable, kAvx2, kAvx512 };

// The best one that this processor has, unless RLE_INSTRUCTION_SET or the call below forces one.
InstructionSet instruction_set();

// Takes "portable", "avx2" or "avx512". Refuses other names, and what the processor lacks.
void use_instruction_set(std::string_view name);

}  // namespace rle::cpu
