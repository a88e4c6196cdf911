"""narrow, cat, take and apply: each gives what encoding the dense result would."""

import functools
import math

import oracle
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import DTYPES, with_density, with_runs
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import rle

X = torch.tensor([5, 5, 5, 5, 8, 8, 8, 2])
each_kind = pytest.mark.parametrize("encode", [rle.encode, rle.encode_sparse])


@st.composite
def tensors(draw, shape):
    size = math.prod(shape)
    return (
        torch.tensor(draw(st.lists(st.sampled_from([0, 0, 0, 1]), min_size=size, max_size=size)))
        .long()
        .view(shape)
    )


@st.composite
def forms(draw):
    """A shape, the dim to encode along, the dim to work along, and a capacity."""
    shape = draw(st.lists(st.integers(0, 5), min_size=1, max_size=3))
    dims = st.integers(0, len(shape) - 1)
    dim = draw(st.none() | dims)
    return shape, dim, 0 if dim is None else draw(dims), draw(st.sampled_from([None, 130]))


def assert_same(found, wanted):
    assert (type(found), found.shape, found.dim) == (type(wanted), wanted.shape, wanted.dim)
    for part, its in zip(found, wanted, strict=True):
        oracle.assert_same_bits(part, its)


def test_examples(device):
    runs = rle.encode(X.to(device))
    assert [part.tolist() for part in rle.narrow(runs, 2, 3)] == [[5, 8], [2, 1]]
    assert rle.narrow(runs, -2, 2).values.tolist() == [8, 2]
    assert rle.cat([rle.narrow(runs, 0, 5), rle.narrow(runs, 5, 3)]).lengths.tolist() == [4, 3, 1]
    assert rle.apply(lambda x: x > 4, runs).lengths.tolist() == [7, 1]


@each_kind
@given(forms(), st.data())
def test_narrow(device, encode, form, data):
    shape, dim, along, capacity = form
    x = data.draw(tensors(shape)).to(device)
    start = data.draw(st.integers(0, shape[along]))
    length = data.draw(st.integers(0, shape[along] - start))
    found = rle.narrow(encode(x, dim=dim, capacity=capacity), start, length, dim=along)
    assert torch.equal(rle.decode(found), x.narrow(along, start, length))
    if encode is rle.encode or along == (dim or 0):  # Otherwise, slices of zeros stay kept.
        assert_same(found, encode(x.narrow(along, start, length), dim=dim))


@each_kind
@given(forms(), st.lists(st.integers(0, 4), min_size=1, max_size=3), st.data())
def test_cat(device, encode, form, sizes, data):
    shape, dim, along, capacity = form
    xs = [data.draw(tensors([*shape[:along], n, *shape[along + 1 :]])).to(device) for n in sizes]
    found = rle.cat([encode(x, dim=dim, capacity=capacity) for x in xs], dim=along)
    assert_same(found, encode(torch.cat(xs, along), dim=dim))


@each_kind
@given(forms(), st.data())
def test_take(device, encode, form, data):
    shape, dim, _, capacity = form
    x = (data.draw(tensors(shape)) * torch.arange(1, shape[-1] + 1)).to(device)
    index = torch.arange(-x.numel(), x.numel(), device=device).view(2, x.numel()).t()
    found = rle.take(encode(x, dim=dim, capacity=capacity), index.int())
    assert torch.equal(found, x.flatten().repeat(2).view(2, x.numel()).t())


@given(forms(), st.integers(1, 4), st.data())
def test_apply(device, form, count, data):
    shape, dim, _, capacity = form
    xs = [data.draw(tensors(shape)).to(device) for _ in range(count)]
    calls = []

    def fn(*values):
        calls.append(values)
        return sum(value * weight for weight, value in enumerate(values, 1)) % 3 / 2

    found = rle.apply(fn, *(rle.encode(x, capacity, dim=dim) for x in xs))
    assert len(calls) == 1
    assert_same(found, rle.encode(fn(*xs), dim=dim))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_dtypes(device, dtype):
    x = with_runs((3000,), dtype, 3).to(device)
    index = torch.arange(0, 3000, 7, device=device)
    for encode in (rle.encode, lambda x: rle.encode_sparse(x, exact=True)):
        parts = rle.narrow(encode(x), 0, 1234), rle.narrow(encode(x), 1234, 1766)
        assert_same(rle.cat(parts), encode(x))
        oracle.assert_same_bits(rle.take(encode(x), index), x[::7])
    assert_same(
        rle.apply(lambda a, b: a, rle.encode(x), rle.encode(torch.arange(3000).to(device) // 5)),
        rle.encode(x),
    )


@pytest.mark.parametrize("mean_runs", [(1, 1), (2, 500), (500, 2), (30, 30)])
def test_many_runs(device, threads, mean_runs):
    a, b = (
        with_runs((40_000,), torch.uint8, run, seed).to(device)
        for seed, run in enumerate(mean_runs)
    )
    assert_same(rle.apply(torch.minimum, rle.encode(a), rle.encode(b)), rle.encode(a.minimum(b)))


def test_strided_parts_and_empty_runs(device):
    values, lengths = torch.tensor(
        [[9, 0], [1, 0], [9, 0], [1, 2], [4, 1], [9, 0]], device=device
    ).t()
    runs = rle.Runs(values, lengths.to(torch.uint8), [3])
    wanted = rle.encode(torch.tensor([1, 1, 4], device=device))
    seen = []
    assert_same(rle.apply(lambda x: seen.extend(x.tolist()) or x, runs), wanted)
    assert_same(rle.apply(lambda x, y: seen.extend(x.tolist()) or y, runs, runs), wanted)
    assert 9 not in seen
    assert_same(rle.narrow(runs, 0, 3), wanted)
    assert rle.cat([runs, wanted]).lengths.tolist() == [2, 1, 2, 1]
    assert rle.take(runs, torch.arange(3, device=device)).tolist() == [1, 1, 4]


def test_fn_may_write_to_its_arguments(device):
    runs = rle.encode(X.to(device))
    assert rle.apply(torch.Tensor.zero_, runs).lengths.tolist() == [8]
    assert runs.values.tolist() == [5, 8, 2]


def test_cat_promotes(device):
    found = rle.cat([rle.encode(X.to(device)), rle.encode(torch.tensor([2.0], device=device))])
    assert (found.dtype, found.lengths.tolist()) == (torch.float32, [4, 3, 2])


def test_sizes_far_past_memory(device):
    big = 2**60
    runs = rle.Runs(X[3:5], torch.tensor([big, big]), (2**31, 2**30)).to(device)
    other = rle.Runs(X[6:], torch.tensor([1, 2 * big - 1]), runs.shape).to(device)
    assert [part.tolist() for part in rle.apply(torch.add, runs, other)] == [
        [13, 7, 10],
        [1, big - 1, big],
    ]
    assert rle.cat([runs, other]).lengths.tolist() == [big, big + 1, 2 * big - 1]
    assert rle.narrow(runs, 2**30 - 1, 3).lengths.tolist() == [2**30, 2**31]
    assert rle.narrow(runs, 2**30, 1).lengths.dtype == torch.int32
    assert rle.take(runs, torch.tensor([big - 1, big, -1], device=device)).tolist() == [5, 8, 8]
    assert runs.select(runs.values > 5).shape == (big,)


@each_kind
def test_int32_steps_widen_as_they_must(device, encode):
    values, steps = encode(torch.tensor([1], device=device))
    half = type(encode(values))(values, steps + 2**30 - 1, [2**30])
    whole = rle.cat([half, half, half])
    assert [*whole][1].dtype == torch.int64
    assert rle.take(whole, torch.tensor(3 * 2**30 - 1, device=device)) == 1


def test_unchecked_take_gives_zero_out_of_range(device):
    index = torch.tensor([8, -9, 7, 2**63 - 1, -(2**63)], device=device)
    assert rle.take(rle.encode(X.to(device)), index, check=False).tolist() == [0, 0, 2, 0, 0]


def test_sparse_zeros_stay_kept(device):
    x = with_density((50,), torch.float32, 0.2).to(device)
    sparse = rle.encode_sparse(x, torch.ones_like(x))
    assert len(rle.cat([rle.narrow(sparse, 10, 20), sparse]).values) == 70


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda r: rle.narrow(r, 6, 3), ValueError, "within the size of dim 0, 8, but got 6 and 3"),
        (lambda r: rle.narrow(r, -9, 1), ValueError, "within the size"),
        (lambda r: rle.narrow(r, 0, -1), ValueError, "length must be from 0"),
        (lambda r: rle.narrow(r, 0.5, 1), TypeError, "start must be an integer"),
        (lambda r: rle.narrow(r.values, 0, 1), TypeError, "Runs or a SparseRuns, but got Tensor"),
        (lambda r: rle.narrow(rle.encode(r.values[0]), 0, 1), ValueError, "dim must be a dim"),
        (lambda r: rle.narrow(rle.Runs(*r, (2, 4)), 0, 1, dim=1), ValueError, "encode with dim="),
        (lambda r: rle.narrow(rle.Runs(*r, [9]), 0, 1), ValueError, "must sum to"),
        (lambda r: rle.cat([]), ValueError, "is empty"),
        (lambda r: rle.cat(r), TypeError, "list or tuple"),
        (lambda r: rle.cat([r, rle.SparseRuns(*r, [99])]), TypeError, r"\[1\] must be a Runs"),
        (lambda r: rle.cat([r, rle.Runs(*r, (2, 4))]), ValueError, "except in dim 0"),
        (lambda r: rle.cat([r, rle.Runs(*r, [8], dim=0)]), ValueError, "must have the dim"),
        (lambda r: rle.cat([r, r.to("meta")]), ValueError, "must be on the device"),
        (lambda r: rle.cat([rle.Runs(*r, [7]), rle.Runs(*r, [9])]), ValueError, "item 0 must sum"),
        (lambda r: rle.cat([r, rle.encode(r.values.to(torch.float8_e5m2))]), TypeError, "common"),
        (lambda r: rle.take(r, r.values), ValueError, "out of range for 8 elements.* position 1"),
        (lambda r: rle.take(r, -r.values - 1), ValueError, "out of range"),
        (lambda r: rle.take(r, r.values > 0), TypeError, "index must have an integer dtype"),
        (lambda r: rle.take(rle.Runs(*r, [8], 4), r.lengths), ValueError, "cut off"),
        (lambda r: rle.apply(r, r), TypeError, "fn must be callable"),
        (lambda r: rle.apply(abs), TypeError, "one Runs or more"),
        (lambda r: rle.apply(abs, rle.SparseRuns(*r, [99])), TypeError, "but got SparseRuns"),
        (lambda r: rle.apply(torch.add, r, 1), TypeError, r"runs\[1\] must be a Runs, but got int"),
        (lambda r: rle.apply(torch.add, r, rle.Runs(*r, (2, 4))), ValueError, "have the shape"),
        (lambda r: rle.apply(max, r, rle.Runs(r.values, r.values, [8])), ValueError, "must sum"),
        (lambda r: rle.apply(torch.sum, r), ValueError, "must be elementwise"),
        (lambda r: rle.apply(len, r), TypeError, "must return a tensor"),
    ],
)
def test_refusals(device, call, error, message):
    with pytest.raises(error, match=message):
        call(rle.encode(X.to(device)))


@each_kind
@pytest.mark.parametrize("count", [3, 4, 11])
def test_many_operands(device, encode, count):
    columns = [with_density((40, 1), torch.int64, 0.1, seed).to(device) for seed in range(count)]
    parts = [encode(x, dim=0, capacity=(None, 40)[at % 2]) for at, x in enumerate(columns)]
    assert_same(rle.cat(parts, dim=1), encode(torch.cat(columns, 1), dim=0))
    if encode is rle.encode:

        def in_order(*xs):
            return functools.reduce(lambda a, b: 3 * a + b, xs)

        assert_same(rle.apply(in_order, *parts), encode(in_order(*columns), dim=0))


class Work(TorchDispatchMode):
    """Counts the calls of rle's operators, and the elements that they return."""

    calls = elements = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if operator.namespace == "rle":
            self.calls += 1
            self.elements += sum(x.numel() for x in tree_leaves(result))
        return result


@pytest.mark.parametrize("name", ["apply", "cat"])
def test_work_follows_the_values_that_are_cut(name):
    count = 100
    parts = [rle.encode(torch.arange(count)[:, None] > at, dim=0) for at in range(count)]
    with Work() as work:
        rle.cat(parts, dim=1) if name == "cat" else rle.apply(lambda *xs: sum(xs), *parts)
    assert work.calls < 6 * count
    assert work.elements < 6 * count * count  # Each is cut into `count` pieces.


@pytest.mark.parametrize("kind", [rle.Runs, rle.SparseRuns])
def test_a_result_must_have_a_size_that_int64_holds(kind):
    def rows(count, width=1, dim=None):
        steps = torch.tensor([count - (kind is rle.SparseRuns)])
        return kind(torch.ones((1,) if dim is None else (1, width)), steps, (count, width), dim=dim)

    assert rle.cat([rows(2**62), rows(2**62 - 2)]).shape == (2**63 - 2, 1)
    for call in (
        lambda: rle.cat([rows(2**62), rows(2**62 - 1)]),
        lambda: rle.cat([rows(2**62)] * 4),
        lambda: rle.cat([rows(2**61, 2, dim=0)] * 2, dim=1),
        lambda: rle.narrow(rows(2**40, 2**40), 0, 1),
        lambda: rle.take(rows(2**40, 2**40), torch.tensor(0)),
    ):
        with pytest.raises(ValueError, match=r"must have fewer than 2\^63 - 1 elements"):
            call()
