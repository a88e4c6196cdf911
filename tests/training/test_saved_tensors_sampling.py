"""Which saved tensors are tried, and how often a GPU is waited for."""

import pytest
import torch
from modes import torch_waits
from saving import Save, attempts, bits, memory_of, mostly_zero, save
from torch import nn

import rle
from rle import _bits, _checks
from rle._blobs import _saved_tensors
from rle._blobs._saved_memory import LARGEST_SHARE

DTYPES = sorted(_checks.DTYPES, key=str)


@pytest.fixture(autouse=True)
def _no_history(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(_saved_tensors, "_tries_left", {})


@pytest.fixture
def waits(monkeypatch):
    """Treats every device as a GPU, and lists the number of tensors that each wait samples."""
    found, may_shrink = [], _saved_tensors._may_shrink

    def sample(tensors):
        found.append(len(tensors))
        return may_shrink(tensors)

    monkeypatch.setattr(_saved_tensors, "_must_wait_for", lambda _: True)
    monkeypatch.setattr(_saved_tensors, "_may_shrink", sample)
    return found


@pytest.fixture(params=["at once", "with a history"])
def _either_way(request):
    if request.param == "with a history":
        request.getfixturevalue("waits")


def noise(*shape, dtype=torch.float32):
    *rows, columns = shape
    return torch.randint(256, (*rows, columns * dtype.itemsize), dtype=torch.uint8).view(dtype)


def may_shrink(tensors):
    return torch.ops.rle._may_shrink(tensors, LARGEST_SHARE).tolist()


def verdicts(tensor, device):
    """The CPU starts with a small sample, and a GPU does not."""
    return tuple(may_shrink([x])[0] for x in (tensor, tensor.to(device)))


def step(sparse, device, count=6, context=rle.compress_saved_tensors):
    """Saves tensors of one shape. Returns which were freed within the block, and which after."""
    result, memories = torch.zeros((), requires_grad=True), []
    with context():
        for index in range(count):
            tensor = (mostly_zero(8192) if index in sparse else torch.randn(8192)).to(device)
            memories.append(memory_of(tensor))
            result = Save.apply(result, tensor)
            del tensor
        result = result.exp()
        within = {index for index, memory in enumerate(memories) if memory.expired()}
    return within, {index for index, memory in enumerate(memories) if memory.expired()}


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_nothing_is_tried_where_nothing_shrinks(device, monkeypatch, dtype):
    trims = []
    monkeypatch.setattr("rle._blobs._heap._TRIM", trims.append)
    monkeypatch.setattr("rle._blobs._heap._BYTES_BETWEEN_TRIMS", 1)
    model = nn.Sequential(nn.Linear(32, 256), nn.SiLU(), nn.Linear(256, 256), nn.GELU())
    model.to(device, dtype)
    with attempts() as tried, rle.compress_saved_tensors() as stats:
        loss = model(torch.randn(64, 32).to(device, dtype)).square().sum()
    loss.backward()
    assert stats.stored_bytes == stats.original_bytes > 2**16
    assert tried == trims == []


@pytest.mark.usefixtures("_either_way")
def test_the_history_never_decides_whether_a_tensor_is_compressed(device):
    for sparse in [set()] * 6 + [{2}, {0, 5}, set(), {1, 2, 3}]:
        with attempts() as tried:
            assert step(sparse, device)[1] == sparse
        assert len(tried) >= len(sparse)


def test_on_the_cpu_only_what_shrinks_is_tried_and_at_once():
    for sparse in set(), set(), {2}, {0, 5}, set():
        with attempts() as tried:
            assert step(sparse, "cpu") == (sparse, sparse)
        assert len(tried) == len(sparse)


@pytest.mark.parametrize("dense", [70, 77, 200])
def test_after_a_long_dense_stretch_a_sparse_tensor_waits_for_at_most_16_operations(dense):
    assert step({dense}, "cpu", count=dense + 16) == ({dense}, {dense})


def test_from_the_second_step_on_all_dense_tensors_share_one_wait(device, waits):
    assert step({1}, device) == ({1}, {1})
    assert waits == [1] * 6
    for _ in range(2):
        waits.clear()
        with attempts() as tried:
            assert step({1}, device) == ({1}, {1})
        assert (waits, len(tried)) == ([5], 1)


@pytest.mark.usefixtures("waits")
def test_a_site_that_begins_to_pay_is_late_only_once(device):
    step(set(), device)
    assert step({3}, device) == (set(), {3})
    assert step({3}, device) == ({3}, {3})


@pytest.mark.usefixtures("waits")
def test_a_site_that_stops_paying_is_given_up(device):
    step({3}, device)
    with attempts() as tried:
        for _ in range(8):
            step(set(), device)
    assert len(tried) == 4


@pytest.mark.usefixtures("waits")
def test_a_dense_model_does_not_delay_a_sparse_one_that_it_takes_turns_with(device):
    for _ in range(6):
        assert step({3}, device) == ({3}, {3})
        step(set(), device)


def test_backward_passes_within_one_block_end_its_steps(device, waits):
    weight = torch.ones(8192, device=device, requires_grad=True)
    with attempts() as tried, rle.compress_saved_tensors():
        for make in [torch.randn] * 3 + [mostly_zero] * 2:
            loss = (weight * make(8192).to(device)).sum()
            (loss + (weight * torch.randn(8192).to(device)).sum()).backward()
    assert (waits, len(tried)) == ([1, 1, 2, 2, 2, 1], 2)


def test_the_history_is_bounded(waits, monkeypatch):
    monkeypatch.setattr(_saved_tensors, "_MOST_SITES", 4)
    assert step({5}, "cpu", count=10)[1] == {5}
    assert len(_saved_tensors._tries_left) <= 4


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_is_sampled_and_comes_back_from_its_blob(device, dtype):
    dense = noise(100, 201, dtype=dtype)
    if dtype != torch.bool:
        assert verdicts(dense, device) == (False, False)
    kept = (torch.rand(100, 201, 1) < 0.5).expand(-1, -1, dtype.itemsize).flatten(1)
    codes = dense.view(torch.uint8) * kept
    codes = codes.bool().byte() if dtype == torch.bool else codes
    result, stats = save(_bits.clone(codes.to(device)).view(dtype)[:, 1:].detach())
    assert stats.stored_bytes < 0.7 * stats.original_bytes
    found = _bits.contiguous(result.grad_fn.saved_tensors[0]).view(torch.uint8)
    assert torch.equal(found.cpu(), codes[:, dtype.itemsize :])


def _set(x, place, value):
    x[place] = value
    return x


# Each leaves out about a fifth of 256 by 1024 elements, which only just pays in float32.
PATTERNS = {
    "zeros": lambda x: x * (torch.rand(x.shape) > 0.18).int(),
    "signed zeros": lambda x: _set(x, torch.rand(x.shape) < 0.21, -(2**31)),
    "ones": lambda x: _set(x, torch.rand(x.shape) < 0.21, 1),
    "first rows": lambda x: _set(x, slice(46), 0),
    "last rows": lambda x: _set(x, slice(-46, None), 7),
    "last columns": lambda x: _set(x, (..., slice(-185, None)), 7),
    "every fifth column": lambda x: _set(x, (..., slice(1, None, 5)), 0),
    "pairs": lambda x: _set(x, (..., slice(1, 380, 2)), x[:, :380:2].clone()),
}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_tensor_that_only_just_pays_is_found(device, pattern):
    for _ in range(3):
        tensor = PATTERNS[pattern](noise(256, 1024, dtype=torch.int32))
        tensor = tensor if pattern == "ones" else tensor.view(torch.float32)
        assert 0.8 < len(rle.compress(tensor)) / tensor.nbytes <= LARGEST_SHARE
        assert verdicts(tensor, device) == (True, True)


def test_the_zeros_of_a_light_dropout_are_not_tried(device):
    dropped = nn.functional.dropout(torch.randn(100_000), 0.1)
    assert verdicts(dropped, device) == (False, False)


def test_many_tensors_of_mixed_dtypes_get_their_own_verdicts(device):
    expected = (torch.rand(150) < 0.5).tolist()
    dtypes = [torch.float32] * 3 + [torch.complex128, torch.int64]
    tensors = [noise(3000, dtype=dtypes[index % 5]) for index in range(150)]
    tensors = [x.zero_() if sparse else x for x, sparse in zip(tensors, expected, strict=True)]
    assert may_shrink([x.to(device) for x in tensors]) == expected


@pytest.mark.usefixtures("_either_way")
def test_sampling_leaves_no_trace(device):
    tensor = torch.randn(20_000).to(device)
    before, state = bits(tensor), torch.get_rng_state()
    save(tensor)
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(bits(tensor), before)
    assert tensor.untyped_storage().resizable()


@pytest.mark.gpu_only
def test_a_dense_step_waits_once_on_a_gpu(device, waits):
    def run():
        hidden = torch.ones(8192, device=device, requires_grad=True) + start
        with rle.compress_saved_tensors():
            for _ in range(10):
                hidden = hidden.sin()
        hidden.sum().backward()

    start = torch.randn(8192, device=device)
    run()
    waits.clear()
    with attempts() as tried:
        assert torch_waits(run) == 0  # The wait is rle's own, in sampling.
    assert (len(waits), tried) == (1, [])


@pytest.mark.gpu_only
def test_a_tensor_saved_on_two_streams(device):
    x = torch.randn(20_000, device=device, requires_grad=True)
    side, main = torch.cuda.Stream(device), torch.cuda.current_stream(device)
    for _ in range(3):
        x.grad = None
        with rle.compress_saved_tensors() as stats:
            hidden = x.relu()
            side.wait_stream(main)
            with torch.cuda.stream(side):
                squares = hidden.square()
            del hidden
            x.exp()
            torch.full_like(x, 7)  # Would take the memory that the side stream has yet to read.
            main.wait_stream(side)
            loss = squares.sum()
        loss.backward()
        assert stats.stored_bytes < stats.original_bytes
        assert torch.equal(squares, x.relu().square())
        assert torch.equal(x.grad, 2 * x.relu())
