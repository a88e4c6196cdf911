"""Bad input gets a clear error, and destinations stay as they were."""

import pytest
import torch

import rle

HUGE = 6773413839565225984


@pytest.mark.parametrize(
    ("kind", "steps", "shape", "message"),
    [
        (rle.Runs, [-1, -1, 2], (0,), r"lengths must not be negative, but lengths\[0\]"),
        (rle.Runs, [1] * 3000 + [-1, 2, -5], (2996,), r"lengths\[3000\]"),
        (rle.Runs, [-5, 8], (3,), r"lengths\[0\]"),
        (rle.Runs, [HUGE, HUGE], (4,), "sum of lengths overflows"),
        (rle.Runs, [2**62] * 4 + [4], (4,), "sum of lengths overflows"),
        (rle.Runs, [2, 1], (4,), "number of elements, 4, but sum to 3"),
        (rle.Runs, [2, 3], (4,), "number of elements, 4, but sum to 5"),
        (rle.Runs, [], (), "number of elements, 1, but sum to 0"),
        (rle.SparseRuns, [1, -2], (4,), r"gaps\[1\]"),
        (rle.SparseRuns, [1, -3], (4,), r"gaps\[1\]"),
        (rle.SparseRuns, [1, 2], (4,), "shape's 4 elements, but reach position 4"),
        (rle.SparseRuns, [0], (0,), "shape's 0 elements"),
        (rle.SparseRuns, [2**63 - 1, 0], (4,), "sum of gaps overflows"),
    ],
)
def test_malformed_steps(device, kind, steps, shape, message):
    fits_int32 = all(abs(step) < 2**31 for step in steps)
    for dtype in (torch.int64, torch.int32)[: 1 + fits_int32]:
        values = torch.ones(len(steps), device=device)
        encoded = kind(values, torch.tensor(steps, dtype=dtype, device=device), shape)
        out = torch.full(shape, 7.0, device=device)
        with pytest.raises(ValueError, match=message):
            rle.decode(encoded)
        with pytest.raises(ValueError, match=message):
            rle.decode(encoded, out=out)
        for update in (rle.add_, rle.patch_) if kind is rle.SparseRuns else ():
            with pytest.raises(ValueError, match=message):
                update(out, encoded)
        assert (out == 7).all()
        with pytest.raises(ValueError, match=message):
            getattr(encoded, "starts" if kind is rle.Runs else "indices")
        if kind is rle.SparseRuns:
            with pytest.raises(ValueError, match=message):
                encoded.to_sparse_coo()


@pytest.mark.parametrize(
    ("lengths", "dtype"),
    [([HUGE, HUGE], torch.int64), ([2**64 - 1, 2], torch.uint64), ([2**61, 2**61], torch.int64)],
)
def test_huge_lengths_without_a_shape(device, lengths, dtype):
    with pytest.raises(ValueError, match=r"overflows|more than 2\^63 bytes"):
        rle.decode(torch.ones(2, device=device), torch.tensor(lengths, dtype=dtype).to(device))


def test_int32_lengths_that_sum_past_32_bits(device):
    lengths = torch.tensor([2**31 - 1, 2**31 - 1, 6], dtype=torch.int32, device=device)
    with pytest.raises(ValueError, match="sum to 4294967300"):
        rle.decode(rle.Runs(torch.ones(3, device=device), lengths, (4,)))


X = torch.tensor([1.0, 0.0, 2.0, 2.0])
STEPS = torch.ones(4, dtype=torch.int32)
RUNS = rle.encode(X)
SPARSE = rle.encode_sparse(X)
FLOAT8 = X.to(torch.float8_e5m2)

VALUE_ERRORS = {
    "equally long, but got 5 and 10": lambda: rle.SparseRuns(
        torch.ones(5), torch.ones(10).int(), (99,)
    ),
    "equally long, but got 4 and 3": lambda: rle.decode(X, STEPS[:3]),
    r"values must be 1-D, but got shape \(2, 2\)": lambda: rle.decode(X.view(2, 2), STEPS),
    "lengths must be 1-D": lambda: rle.Runs(X, STEPS.view(2, 2), (4,)),
    "lengths must be on the device of values": lambda: rle.Runs(X, STEPS.to("meta"), (4,)),
    "each size in shape must be from 0": lambda: rle.Runs(X, STEPS, (-4,)),
    "shape must have no negative size": lambda: torch.ops.rle.decode(X, STEPS, [-2, -2]),
    "shape must have fewer than": lambda: rle.decode(rle.SparseRuns(X, STEPS, (2**40, 2**40))),
    r"mask must have the shape of x, \(4,\), but got \(1,\)": lambda: rle.encode_sparse(X, X[:1]),
    "reference must have the shape of x": lambda: rle.encode_sparse(X, reference=X.view(2, 2)),
    "but got mask and threshold": lambda: rle.encode_sparse(X, X, threshold=1),
    "but got reference and exact": lambda: rle.encode_sparse(X, reference=X, exact=True),
    "threshold must be a real number or 0-dim": lambda: rle.encode_sparse(X, threshold=X),
    "capacity must be from 0": lambda: rle.encode(X, -1),
    "out must have the encoding's shape": lambda: rle.decode(RUNS, out=torch.empty(2, 2)),
    "dst must have the encoding's shape": lambda: rle.patch_(torch.empty(5), SPARSE),
    "alpha must fit in int64": lambda: rle.add_(X.clone(), SPARSE, 2**64),
    "storage holds 0": lambda: rle.encode(without_storage()),
}

TYPE_ERRORS = {
    "x must be .* but got str": lambda: rle.encode("text"),
    "x must be bool, .* but got torch.bits8": lambda: rle.encode(STEPS.view(torch.bits8)),
    "x must be a dense tensor": lambda: rle.encode(X.to_sparse()),
    "lengths must have an integer dtype, but got torch.float32": lambda: rle.decode(X, X),
    "gaps must have an integer dtype, but got torch.bool": lambda: rle.SparseRuns(X, X > 0, (9,)),
    "shape must be a sequence": lambda: rle.Runs(X, STEPS, 4),
    "each size in shape must be an integer": lambda: rle.Runs(X, STEPS, (4.0,)),
    "capacity must be an integer": lambda: rle.encode(X, 2.5),
    "threshold needs x of a real floating dtype": lambda: rle.encode_sparse(STEPS, threshold=1),
    "threshold must be a real number": lambda: rle.encode_sparse(X, threshold=1j),
    "reference must have the dtype of x": lambda: rle.encode_sparse(X, reference=STEPS),
    "out must have the dtype of values": lambda: rle.decode(RUNS, out=X.double()),
    "dst must have the dtype of values": lambda: rle.add_(X.double(), SPARSE),
    "dtype that torch.add takes": lambda: rle.add_(FLOAT8.clone(), rle.encode_sparse(FLOAT8)),
    "no promotion of torch.int32": lambda: rle.add_(STEPS.clone(), rle.encode_sparse(STEPS), 0.5),
    "no promotion of torch.float32": lambda: rle.add_(X.clone(), SPARSE, 1j),
    "sparse must be a SparseRuns, but got Runs": lambda: rle.patch_(X.clone(), RUNS),
    "but got Tensor alone": lambda: rle.decode(X),
    "but got Runs and a second argument": lambda: rle.decode(RUNS, X),
}


def without_storage():
    x = torch.ones(1000)
    x.untyped_storage().resize_(0)
    return x


@pytest.mark.parametrize("message", VALUE_ERRORS)
def test_wrong_values(message):
    with pytest.raises(ValueError, match=message):
        VALUE_ERRORS[message]()


@pytest.mark.parametrize("message", TYPE_ERRORS)
def test_wrong_types(message):
    with pytest.raises(TypeError, match=message):
        TYPE_ERRORS[message]()


@pytest.mark.parametrize("threshold", [-1, -1e-300, float("nan")])
@pytest.mark.parametrize("size", [0, 3])
def test_bad_thresholds(device, threshold, size):
    for given in (threshold, torch.tensor(threshold, dtype=torch.float64, device=device)):
        with pytest.raises(ValueError, match="threshold must be at least 0"):
            rle.encode_sparse(torch.ones(size, device=device), threshold=given)


@pytest.mark.parametrize("strides", [(0, 1), (1, 0), (1, 1), (2, 1), (2, 4)])
def test_destinations_that_overlap_themselves(device, strides):
    memory = torch.zeros(20, device=device)
    x = torch.ones(3, 3, device=device)
    with pytest.raises(ValueError, match="out must not have elements that overlap"):
        rle.decode(rle.encode(x), out=memory.as_strided((3, 3), strides))
    with pytest.raises(ValueError, match="dst must not have elements that overlap"):
        rle.add_(memory.as_strided((3, 3), strides), rle.encode_sparse(x))
    assert not memory.any()


def test_destinations_that_overlap_the_inputs(device):
    memory = torch.ones(12, dtype=torch.int32, device=device)
    apart = torch.ones(4, dtype=torch.int32, device=device)
    with pytest.raises(ValueError, match="out must not overlap values"):
        rle.decode(memory[:4], apart, memory[3:7])
    with pytest.raises(ValueError, match="out must not overlap lengths"):
        rle.decode(apart, memory[::3], memory[1:9:2])
    with pytest.raises(ValueError, match="out must not overlap lengths"):
        rle.decode(apart, memory.view(torch.uint8)[2:6], memory[1:9:2])


@pytest.mark.gpu_only
def test_mixed_devices():
    with pytest.raises(ValueError, match="mask must be on the device of x, cuda:0, but is on cpu"):
        rle.encode_sparse(X.cuda(), X)
    with pytest.raises(ValueError, match="out must be on the device of values"):
        rle.decode(RUNS, out=X.cuda())
