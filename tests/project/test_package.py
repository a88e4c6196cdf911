"""Importing, and `python -m rle`."""

import os
import re
import runpy
import shutil
from pathlib import Path

import pytest
import torch
from samples import run_python

import rle
from rle import _library


def test_report_names_the_forced_instruction_set_and_a_clash(tmp_path):
    clash = tmp_path / "python_rle-0.0.3.dist-info"
    clash.mkdir()
    (clash / "METADATA").write_text("Name: python-rle\nVersion: 0.0.3\n")
    path = os.pathsep.join([str(Path(rle.__file__).parent.parent), str(tmp_path)])
    report = run_python("-m", "rle", RLE_INSTRUCTION_SET="portable", PYTHONPATH=path).stdout
    assert rle.__version__ in report
    assert torch.__version__ in report
    assert "instruction set  portable" in report
    assert ("CUDA usable      " + ("yes" if torch.cuda.is_available() else "no: ")) in report
    assert "python-rle also installs a package named rle" in report


@pytest.mark.parametrize("failing", ["init", "encode"])
def test_report_tells_why_cuda_fails(monkeypatch, capsys, failing):
    def fail(*_):
        raise RuntimeError("the driver is too old")

    monkeypatch.setattr(_library, "CUDA_OBSTACLE", None)
    monkeypatch.setattr(torch.Tensor, "cuda", lambda tensor: tensor)
    monkeypatch.setattr(torch.cuda, "init", fail if failing == "init" else lambda: None)
    monkeypatch.setattr(torch.ops.rle, "encode", fail)
    monkeypatch.setattr("sys.argv", ["rle"])
    runpy.run_module("rle", run_name="__main__")
    assert re.search(r"CUDA usable +no: .*the driver is too old", capsys.readouterr().out)


def test_unknown_instruction_set_is_refused():
    stderr = run_python("-c", "import rle", RLE_INSTRUCTION_SET="sse9").stderr
    assert "RLE_INSTRUCTION_SET must be one that this processor runs (portable" in stderr


def test_an_unbuilt_checkout_uses_the_installed_libraries(tmp_path):
    sources = Path(rle.__file__).parent
    shutil.copytree(sources, tmp_path / "rle", ignore=shutil.ignore_patterns("*.so"))
    installed = Path(rle.library_paths()[0]).parent.parent
    program = (
        f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import rle, torch\n"
        "print(rle.__file__, rle.encode(torch.ones(3)).lengths.tolist())"
    )
    result = run_python("-c", program, PYTHONPATH=str(installed))
    assert result.stdout.strip() == f"{tmp_path}/rle/__init__.py [3]", result.stderr


def test_every_public_name_exists():
    public = {name for name in vars(rle) if not name.startswith("_")}
    assert public == set(rle.__all__) - {"__version__"}
