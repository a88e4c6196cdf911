// The kernels for AVX2: Haswell, Zen and later. See Note [Instruction sets] in target.h.
#ifdef __x86_64__

#define RLE_SIMD_NAMESPACE avx2
#define RLE_SIMD_FEATURES "avx2,bmi,bmi2,popcnt"

#include "cpu/simd/avx2.h"

#include "cpu/simd/instruction_set_for.h"

namespace rle::cpu {

extern constexpr InstructionSet kAvx2 = avx2::InstructionSetFor<avx2::Avx2>::table([] {
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
         __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("popcnt");
});

}  // namespace rle::cpu

#endif
