"""examples/train_digits.py, as torchrun starts it."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest


def test_digits_example():
    pytest.importorskip("sklearn")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    launch = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    example = Path(__file__).parents[2] / "examples/train_digits.py"
    run = subprocess.run(
        [sys.executable, *launch.split(), example],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert run.returncode == 0, run.stderr
    (dense_accuracy, dense_bytes), (accuracy, sent), (lossless_accuracy, lossless_sent) = (
        map(float, found) for found in re.findall(r"([\d.]+)% (\d+)", run.stdout.replace(",", ""))
    )
    assert min(accuracy, lossless_accuracy) >= dense_accuracy - 1 > 94
    assert dense_bytes >= 40 * max(sent, lossless_sent)
