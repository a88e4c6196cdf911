#include "cpu/simd/instruction_set.h"

#include <atomic>
#include <cstdlib>

#include "core/errors.h"

namespace rle::cpu {

// Each is defined in the file of its name.
extern const InstructionSet kPortable, kAvx2, kAvx512, kNeon;

namespace {

// From the slowest to the fastest.
#ifdef __x86_64__
constexpr const InstructionSet* kAll[] = {&kPortable, &kAvx2, &kAvx512};
#elif defined(__aarch64__)
constexpr const InstructionSet* kAll[] = {&kPortable, &kNeon};
#else
constexpr const InstructionSet* kAll[] = {&kPortable};
#endif

const InstructionSet* best_supported() {
  const InstructionSet* best = nullptr;
  for (const InstructionSet* set : kAll) {
    if (set->supported()) best = set;
  }
  return best;
}

const InstructionSet* find(std::string_view name) {
  std::string allowed;
  for (const InstructionSet* set : kAll) {
    if (!set->supported()) continue;
    if (name == set->name) return set;
    allowed += concat(allowed.empty() ? "" : ", ", set->name);
  }
  refuse("RLE_INSTRUCTION_SET must be one that this processor runs (", allowed, "), but got '",
         name, "'");
}

std::atomic<const InstructionSet*>& chosen() {
  static std::atomic<const InstructionSet*> choice = [] {
    const char* forced = std::getenv("RLE_INSTRUCTION_SET");
    return forced != nullptr && *forced != '\0' ? find(forced) : best_supported();
  }();
  return choice;
}

}  // namespace

const InstructionSet& instruction_set() { return *chosen().load(std::memory_order_relaxed); }

void use_instruction_set(std::string_view name) { chosen() = find(name); }

}  // namespace rle::cpu
