"""Checks that x86 instructions beyond the baseline occur only in their instruction set's namespace.

Takes object files, or libraries that are not stripped. Objects are the stricter test, as they hold
every copy of an inline function, and a library holds only the copy that the linker kept.
See Note [Instruction sets] in csrc/cpu/simd/target.h.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator

# The namespaces within rle::cpu. Each may use the instructions of those before it.
SETS = ["portable", "avx2", "avx512"]
PORTABLE, AVX2, AVX512 = range(3)

_FUNCTION = re.compile(r"[0-9a-f]+ <(.+)>:")
# Matches a mangled name by its own scope, never by a template argument. Lambdas add a Z each.
_NAMESPACE = re.compile(r"_Z+N[VKRO]*3rle3cpu(4avx2|6avx512)")
# The first byte after any segment or address-size prefixes.
_OPCODE = re.compile(r"(?:(?:26|2e|36|3e|64|65|67) )*(..)")


def needed_set(encoding: str, assembly: str) -> int:
    """Goes by the encoding, since AVX-512 shares many mnemonics and registers with AVX2."""
    opcode = _OPCODE.match(encoding)[1]
    if opcode == "62":  # EVEX
        return AVX512
    if opcode in ("c4", "c5"):  # VEX: AVX, BMI, and the instructions on AVX-512's mask registers.
        return AVX512 if "%k" in assembly else AVX2
    # Not tzcnt: older processors run it as bsf, so compilers emit it for the baseline too.
    return AVX2 if re.search(r"\b(popcnt|lzcnt)\s", assembly) else PORTABLE


def allowed_set(function: str) -> int:
    match = _NAMESPACE.match(function)
    return SETS.index(match[1][1:]) if match else PORTABLE


def instructions(file: str) -> Iterator[tuple[str, str, str]]:
    """Yields the mangled function name, the bytes and the assembly of each x86-64 instruction."""
    command = ["objdump", "--disassemble", "--insn-width=15", file]
    listing = subprocess.check_output(command, text=True)
    if "file format elf64-x86-64" not in listing:
        return
    function = ""
    for line in listing.splitlines():
        fields = line.split("\t")
        if len(fields) == 3:
            yield function, fields[1], fields[2]
        elif match := _FUNCTION.fullmatch(line):
            function = match[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    counts = [0] * len(SETS)
    faults: dict[tuple[str, str], str] = {}
    for file in parser.parse_args().files:
        for function, encoding, assembly in instructions(file):
            needed = needed_set(encoding, assembly)
            counts[needed] += 1
            if needed != PORTABLE and needed > allowed_set(function):
                faults.setdefault((file, function), f"{SETS[needed]}: {assembly}")
    for (file, function), fault in faults.items():
        name = subprocess.check_output(["c++filt", function], text=True).strip()
        print(f"{file}: {name} needs {fault}")
    totals = ", ".join(f"{count} {name}" for name, count in zip(SETS, counts, strict=True))
    print(f"x86-64 instructions: {totals}. Functions outside their namespace: {len(faults)}.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
