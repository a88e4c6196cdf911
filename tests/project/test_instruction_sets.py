"""SIMD instructions must stay in their namespace, and `make check-instruction-sets` must notice."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("objdump"), reason="needs x86-64 binutils"
)

# The instruction set that each needs.
INSTRUCTIONS = {
    "pxor %xmm0, %xmm0": "portable",
    "rep bsf %rax, %rax": "portable",
    "movabs $0x62c4c562c4c562c4, %rax": "portable",
    "popcnt %rax, %rax": "avx2",
    "blsr %rax, %rax": "avx2",
    "shlx %rax, %rax, %rax": "avx2",
    "vzeroupper": "avx2",
    "vpxor %xmm0, %xmm0, %xmm0": "avx2",
    "vmovdqu %fs:(%eax), %ymm0": "avx2",
    "vpaddb %zmm0, %zmm0, %zmm0": "avx512",
    "vpaddb %xmm16, %xmm0, %xmm0": "avx512",
    "vpternlogd $1, %ymm0, %ymm0, %ymm0": "avx512",
    "kmovw %k1, %eax": "avx512",
}

# A shared template and a kernel that calls it.
KERNEL = """
#define RLE_SIMD_NAMESPACE avx2
#define RLE_SIMD_FEATURES "avx2,bmi,bmi2,popcnt"
#include "cpu/simd/target.h"
template <class T> [[gnu::noinline]] T shared(T x) { return x * x; }
RLE_SIMD_BEGIN
template <class T> T generic(T x) { return [](auto y) { return shared(y) * y; }(x); }
float kernel(float x) { return generic(x); }
RLE_SIMD_END
float after(float x) { return x * x; }
"""


def check(tmp_path, source, *flags, compiler=None):
    """Returns the faults that the tool lists, and its summary."""
    file = tmp_path / "code.o"
    compiler = compiler or os.environ.get("CXX", "c++")
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    command = [compiler, "-std=c++20", f"-I{ROOT / 'csrc'}", *flags, "-c", "-xc++", "-", "-o", file]
    subprocess.run(command, input=source, text=True, check=True)
    command = [sys.executable, ROOT / "tools/check_instruction_sets.py", file]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    *faults, summary = result.stdout.splitlines()
    assert result.returncode == bool(faults), result.stderr
    return [fault.removeprefix(f"{file}: ") for fault in faults], summary


@pytest.mark.parametrize(
    ("namespace", "allowed"),
    [
        ("std", []),
        ("rle::cpu", []),
        ("rle::cpu::portable", []),
        ("rle::cpu::avx2_like", []),
        ("rle::cpu::avx2", ["avx2"]),
        ("rle::cpu::avx512", ["avx2", "avx512"]),
    ],
)
def test_each_instruction_is_allowed_only_from_its_namespace_up(tmp_path, namespace, allowed):
    functions = [f'void f{i}() {{ asm("{text}"); }}' for i, text in enumerate(INSTRUCTIONS)]
    faults, _ = check(tmp_path, f"namespace {namespace} {{ {' '.join(functions)} }}")
    assert [fault.partition(": ")[0] for fault in faults] == [
        f"{namespace}::f{i}() needs {needed}"
        for i, needed in enumerate(INSTRUCTIONS.values())
        if needed not in ["portable", *allowed]
    ]


def test_a_template_argument_or_result_gives_no_permission(tmp_path):
    source = """
        namespace rle::cpu::avx2 { struct Tag {}; }
        template <class T> T shared() { asm("vzeroupper"); return {}; }
        template rle::cpu::avx2::Tag shared();
    """
    [fault], _ = check(tmp_path, source)
    assert "shared<rle::cpu::avx2::Tag>() needs avx2" in fault


@pytest.mark.parametrize("level", ["-O0", "-O3"])
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_shared_code_stays_portable_where_a_flag_would_spoil_it(tmp_path, compiler, level):
    faults, summary = check(tmp_path, KERNEL, level, compiler=compiler)
    assert faults == []
    assert " 0 avx2" not in summary
    faults, _ = check(tmp_path, KERNEL, level, "-mavx2", compiler=compiler)
    assert any("shared<float>" in fault for fault in faults)
