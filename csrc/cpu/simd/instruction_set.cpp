#include "cpu/simd/instruction_set.h"

#include <atomic>
#include <cstdlib>

#include "core/errors.h"

namespace rle::cpu {
namespace {

InstructionSet best_supported() {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi") ||
      !__builtin_cpu_supports("bmi2") || !__builtin_cpu_supports("popcnt")) {
    return InstructionSet::kPortable;
  }
#ifndef RLE_EMULATE_AVX512
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl") ||
      !__builtin_cpu_supports("avx512vbmi2")) {
    return InstructionSet::kAvx2;
  }
#endif
  return InstructionSet::kAvx512;
#else
  return InstructionSet::kPortable;
#endif
}

InstructionSet parse(std::string_view name) {
  constexpr std::string_view kNames[] = {"portable", "avx2", "avx512"};
  std::string allowed;
  for (int index = 0; index <= static_cast<int>(best_supported()); ++index) {
    if (name == kNames[index]) return static_cast<InstructionSet>(index);
    allowed += concat(index == 0 ? "" : ", ", kNames[index]);
  }
  refuse("RLE_INSTRUCTION_SET must be one that this processor runs (", allowed, "), but got '",
         name, "'");
}

std::atomic<InstructionSet>& chosen() {
  static std::atomic<InstructionSet> choice = [] {
    const char* forced = std::getenv("RLE_INSTRUCTION_SET");
    return forced != nullptr && *forced != '\0' ? parse(forced) : best_supported();
  }();
  return choice;
}

}  // namespace

InstructionSet instruction_set() { return chosen().load(std::memory_order_relaxed); }

void use_instruction_set(std::string_view name) { chosen() = parse(name); }

}  // namespace rle::cpu
