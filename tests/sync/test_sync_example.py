"""examples/sync_finetune.py, with its tiny model."""

import subprocess
import sys
from pathlib import Path


def test_the_example_resumes_and_ends_bit_equal():
    example = Path(__file__).parents[2] / "examples/sync_finetune.py"
    command = [sys.executable, example, "--steps", "2", "--tokens", "8"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert run.returncode == 0, run.stderr
    assert "killed after step 1" in run.stdout
    assert "hold step 2" in run.stdout
    assert run.stdout.endswith("bit for bit.\n")
