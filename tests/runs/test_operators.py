"""torch.ops.rle, in eager mode and TorchScript."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from samples import run_python

import rle

ops = torch.ops.rle


class RoundTrips(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        values, lengths = torch.ops.rle.encode(x)
        kept, gaps = torch.ops.rle.encode_sparse(x, threshold=torch.tensor(1.0), wide=True)
        dense = torch.ops.rle.decode_sparse(kept, gaps, x.shape)
        return torch.ops.rle.decode(values, lengths, x.shape), dense, gaps


def test_every_public_schema_is_pinned():
    """Saved programs name these operators."""
    pinned = (Path(__file__).parents[1] / "golden/schemas.txt").read_text().splitlines()
    schemas = map(str, torch._C._jit_get_all_schemas())
    assert sorted(schema for schema in schemas if re.match("rle::[^_]", schema)) == pinned


@pytest.mark.parametrize("op", [ops.encode, ops.encode_sparse], ids=str)
def test_wide_gives_int64(device, op):
    x = (torch.arange(20_000, device=device) % 7 < 3).float()
    narrow, wide = op(x)[1], op(x, wide=True)[1]
    assert (narrow.dtype, wide.dtype) == (torch.int32, torch.int64)
    assert torch.equal(narrow.long(), wide)


@pytest.mark.parametrize("op", [ops.encode, ops.encode_sparse], ids=str)
def test_2_to_the_31_elements_need_wide(device, op):
    with pytest.raises(ValueError, match=r"2147483648 elements.*wide=True"):
        op(torch.zeros(1, device=device).expand(2**31))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.encode(x.view(torch.bits16)), "x must be bool"),
        (lambda x: ops.decode(x, x, [2]), "lengths must have an integer dtype"),
        (lambda x: ops.encode_sparse(x, reference=x.char()), "reference must have the dtype"),
        (lambda x: ops.encode_sparse(x.int(), threshold=x[0]), "real floating dtype"),
        (lambda x: ops.decode_sparse(x, x.int(), [9], x.int()), "count must be 0-dim"),
        (
            lambda x: ops._update(x.char(), x, x.int(), None, False, False, None),
            "dst must have the dtype",
        ),
    ],
)
def test_operators_check_dtypes_themselves(device, call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.ones(2, device=device))


def test_torchscript(device):
    x = torch.tensor([[1.0, 1.0], [0.0, 3.0]], device=device, requires_grad=True)
    same, large, gaps = torch.jit.script(RoundTrips())(x)
    assert torch.equal(same, x)
    assert (large.tolist(), gaps.tolist()) == ([[0, 0], [0, 3]], [3])
    assert torch.autograd.grad(large.sum(), x)[0].tolist() == [[0, 0], [0, 1]]


def test_torchscript_loads_in_another_process(tmp_path):
    torch.jit.save(torch.jit.script(RoundTrips()), tmp_path / "module.pt")
    program = (
        "import sys, torch, rle\n"
        "print([x.tolist() for x in torch.jit.load(sys.argv[1])(torch.tensor([1., 1., 5.]))])"
    )
    result = run_python("-c", program, tmp_path / "module.pt")
    assert result.stdout.strip() == "[[1.0, 1.0, 5.0], [0.0, 0.0, 5.0], [2]]", result.stderr


def test_eight_python_threads_agree_with_one(device):
    def work(seed):
        x = torch.randint(3, (40_000,), generator=torch.Generator().manual_seed(seed)).to(device)
        runs, sparse, batch = rle.encode(x), rle.encode_sparse(x), rle.encode_batch(x.view(4, -1))
        return [*runs, *sparse, batch.offsets, *map(rle.decode, (runs, sparse, batch))]

    with ThreadPoolExecutor(8) as pool:
        for seed, found in enumerate(pool.map(work, range(24))):
            assert all(map(torch.equal, found, work(seed)))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_jit_trace_follows_starts_and_indices():
    def function(x):
        return rle.encode(x).starts, rle.encode_sparse(x).indices

    starts, indices = torch.jit.trace(function, torch.ones(3))(torch.tensor([0.0, 2, 2, 0]))
    assert (starts.tolist(), indices.tolist()) == ([0, 1, 3], [1, 2])
