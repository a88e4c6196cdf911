// The kernels for any processor. See Note [Instruction sets] in target.h.
#include "cpu/simd/portable.h"

#include "cpu/simd/instruction_set_for.h"

namespace rle::cpu {

extern constexpr InstructionSet kPortable =
    portable::InstructionSetFor<Portable>::table([] { return true; });

}  // namespace rle::cpu
