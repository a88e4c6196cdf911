"""Which chips a build is for. Scripts stand in for nvcc and nvidia-smi."""

import shutil
import subprocess
from pathlib import Path

import pytest

MODULE = Path(__file__).parents[2] / "cmake/Architectures.cmake"
CMAKE = shutil.which("cmake")
CUDA_12, CUDA_13 = (75, 80, 86, 89, 90), (75, 80, 86, 89, 90, 100, 120)
ALL = "75:sm_75 80:sm_80 80:sm_90 80:compute_80 80:sm_100 80:sm_120"

pytestmark = pytest.mark.skipif(not CMAKE, reason="no cmake")


def flags_for(folder, wanted, smi=None, known=CUDA_13):
    scripts = {"nvcc": "; ".join(f"echo sm_{code}" for code in known), "nvidia-smi": smi}
    for name, body in scripts.items():
        if body is not None:
            (folder / name).write_text(f"#!/bin/sh\n{body}\n")
            (folder / name).chmod(0o755)
    (folder / "run.cmake").write_text(
        f'cmake_minimum_required(VERSION 3.24)\ninclude("{MODULE}")\n'
        f'rle_choose_architectures("{wanted}" "{folder}/nvcc" chosen)\n'
        'rle_architecture_flags("${chosen}" OFF flags)\nmessage("${flags}")\n'
    )
    command = [CMAKE, "-P", folder / "run.cmake"]
    ran = subprocess.run(command, env={"PATH": str(folder)}, capture_output=True, text=True)
    found = ran.stderr.strip().replace("-gencode=arch=compute_", "").replace(",code=", ":")
    return found.replace(";", " ")


@pytest.mark.parametrize(
    ("smi", "flags"),
    [
        ("echo 9.0; echo 9.0", "90:sm_90 90:compute_90"),
        ("echo 12.0; echo 8.6", "86:sm_86 86:sm_120 86:compute_86"),
        ("echo 7.5", "75:sm_75 75:compute_75"),
        (None, ALL),
        ("true", ALL),
        ("echo No devices were found; exit 6", ALL),
        ("echo '[N/A]'", ALL),
        ("echo 9.0; echo 13.0", ALL),
    ],
)
def test_the_default_is_the_gpus_that_are_present(tmp_path, smi, flags):
    assert flags_for(tmp_path, "", smi) == flags


@pytest.mark.parametrize(
    ("wanted", "flags"),
    [
        ("All", ALL),
        ("9.0a;Turing", "75:sm_75 90:sm_90"),
        ("Ampere 9.0+PTX", "80:sm_80 80:sm_86 80:sm_90 80:compute_80"),
    ],
)
def test_a_list_overrides_them(tmp_path, wanted, flags):
    assert flags_for(tmp_path, wanted, "echo 8.9") == flags


def test_an_older_nvcc_leaves_blackwell_to_the_ptx(tmp_path):
    found = flags_for(tmp_path, "", "echo 12.0", CUDA_12)
    assert found == "75:sm_75 80:sm_80 80:sm_90 80:compute_80"


def test_an_unknown_entry_is_named(tmp_path):
    assert "has 'sm_90', but takes entries like 9.0+PTX" in flags_for(tmp_path, "sm_90")
