"""Batches with `lengths`, of jagged tensors, and with a capacity."""

import oracle
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import INTEGERS, LAYOUTS, ONE_PER_WIDTH, laid_out, run_python, with_runs
from torch.utils._pytree import tree_leaves

import rle

X = torch.tensor([[1, 1, 2, 2], [2, 2, 0, 3], [5, 5, 5, 5]])
each_kind = pytest.mark.parametrize("encode", [rle.encode_batch, rle.encode_sparse_batch])


def items_of(x, lengths):
    return [own[:length] for own, length in zip(x, lengths, strict=True)]


def assert_same(found, wanted):
    """`wanted` is the batch of a list."""
    count = len(wanted.values)
    assert (found.shapes, len(found), found.count) == (wanted.shapes, len(wanted), count)
    assert torch.equal(found.offsets, wanted.offsets)
    oracle.assert_same_bits(found.values[:count], wanted.values)
    assert not oracle.bits(found.values[count:]).any()
    for decoded, item, its in zip(rle.decode(found), found, wanted, strict=True):
        oracle.assert_same_bits(decoded, rle.decode(its))
        assert (item.shape, [*item][1].tolist()) == (its.shape, [*its][1].tolist())


@each_kind
@pytest.mark.parametrize("dtype", [torch.bool, *ONE_PER_WIDTH], ids=str)
@pytest.mark.parametrize("width", [16_384, 16_391])
def test_lengths(kernel_device, encode, dtype, width):
    lengths = [width, 0, 1, 1024, 4097, 8191, 33]
    for mean_run in (2, 700):
        x = with_runs((7, width), dtype, mean_run).to(kernel_device)
        assert_same(encode(x, lengths=lengths), encode(items_of(x, lengths)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_and_selectors(device, layout):
    x, other = (
        laid_out((with_runs((4, 30, 70), torch.uint8, 3, s) % 3).float().to(device), layout)
        for s in (0, 1)
    )
    lengths = [30, 7, 0, 16]
    xs, others = items_of(x, lengths), items_of(other, lengths)
    assert_same(rle.encode_batch(x, lengths=lengths), rle.encode_batch(xs))
    for name, whole, listed in (
        ("masks", other, others),
        ("references", other, others),
        ("threshold", 1, 1),
    ):
        found = rle.encode_sparse_batch(x, lengths=lengths, **{name: whole})
        assert_same(found, rle.encode_sparse_batch(xs, **{name: listed}))


@each_kind
@given(
    st.lists(st.integers(0, 40), min_size=1, max_size=40),
    st.sampled_from([(), (0,), (3,)]),
    st.booleans(),
)
def test_any_lengths(device, encode, lengths, rest, fixed):
    x = (with_runs((len(lengths), max(lengths), *rest), torch.uint8, 3) % 2).to(device)
    xs, capacity = items_of(x, lengths), x.numel() if fixed else None
    wanted = encode(xs)
    assert_same(encode(x, lengths=torch.tensor(lengths, device=device), capacity=capacity), wanted)
    assert_same(encode(xs, capacity=capacity), wanted)
    offsets = torch.tensor([0, *lengths], device=device).cumsum(0)
    jagged = torch.nested.nested_tensor_from_jagged(torch.cat(xs), offsets)
    assert_same(encode(jagged, capacity=capacity), wanted)


def test_threads(threads):
    x, lengths = with_runs((60, 9000), torch.int32, 5), list(range(0, 9000, 150))
    assert_same(rle.encode_batch(x, lengths=lengths), rle.encode_batch(items_of(x, lengths)))


@each_kind
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32], ids=str)
@pytest.mark.parametrize(
    ("offsets", "lengths"), [([3, 9000], None), ([5, 5, 2100, 9001], [0, 2000, 6901])]
)
def test_jagged_tensors_with_holes(device, encode, dtype, offsets, lengths):
    values = with_runs((9100,), dtype, 4).to(device)
    given = [
        None if part is None else torch.tensor(part, device=device) for part in (offsets, lengths)
    ]
    sizes = lengths or [offsets[1] - offsets[0]]
    wanted = encode([values[start:][:size] for start, size in zip(offsets, sizes, strict=False)])
    assert_same(encode(torch.nested.nested_tensor_from_jagged(values, *given)), wanted)


def test_jagged_masks(device):
    x = torch.nested.nested_tensor(items_of(X.to(device), [4, 3, 1]), layout=torch.jagged)
    assert rle.encode_sparse_batch(x, x == 2).offsets.tolist() == [0, 2, 4, 4]
    assert rle.encode_sparse_batch(x, references=x.clamp(max=2)).values.tolist() == [5]


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_lengths_of_any_dtype_are_copied(device, dtype):
    lengths = torch.tensor([3, 9, 0, 9, 1]).to(dtype)[::2]
    batch = rle.encode_batch(X.to(device), lengths=lengths)
    lengths.zero_()
    assert batch.shapes == [(3,), (0,), (1,)]


def test_no_items(device):
    batch = rle.encode_batch(X[:0].to(device), lengths=[], capacity=2)
    assert (batch.offsets.tolist(), batch.count, rle.decode(batch)) == ([0], 0, [])
    assert rle.encode_batch([], capacity=2).lengths.tolist() == [0, 0]


def test_padding_is_not_read():
    program = """
import ctypes, mmap, torch, rle
page = mmap.PAGESIZE
x = torch.frombuffer(mmap.mmap(-1, 4 * page), dtype=torch.uint8).view(2, 2 * page)
for row in x:
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(row.data_ptr() + page), page, 0) == 0
print(rle.encode_batch(x, lengths=[page, 3]).lengths.tolist() == [page, 3])
"""
    assert run_python("-c", program).stdout.strip() == "True"


@each_kind
def test_decoding_into_a_padded_tensor(device, encode):
    batch = encode(X.to(device), lengths=[3, 0, 2], capacity=9)
    wanted = torch.tensor([[1, 1, 2, 0, 0], [0] * 5, [5, 5, 0, 0, 0]])
    for width in (3, 5):
        out = torch.ones(3, width, dtype=X.dtype, device=device)
        assert rle.decode(batch, out=out).tolist() == wanted[:, :width].tolist()
    with pytest.raises(ValueError, match="of item 0 must"):
        rle.decode(batch, out=out[:, :2])
    with pytest.raises(ValueError, match="out must have the encoding's shape"):
        rle.decode(batch, out=out[:2])


@each_kind
def test_capacity(device, encode):
    x = X.to(device)
    needed = len(encode(x).values)
    batch = encode(x, capacity=20)
    assert (len(batch.values), batch.count, batch.offsets[-1]) == (20, needed, needed)
    assert torch.equal(rle.decode(batch), x)
    assert torch.equal(rle.decode(batch[2]), x[2])
    for xs in (x, list(x)):
        with pytest.raises(ValueError, match=f"capacity 2 is too small: .* needs {needed}"):
            encode(xs, capacity=2)
        cut = encode(xs, capacity=4, check=False)
        assert cut.count == needed
        assert rle.decode(cut, check=False)[0].tolist() == X[0].tolist()
        assert not rle.decode(cut, check=False)[2].any()
        for use in (rle.decode, lambda batch: batch[0]):
            with pytest.raises(ValueError, match="cut off"):
                use(cut)


def test_one_large_item_with_a_capacity_has_offsets(device):
    x = with_runs((1, 40_000), torch.int32, 2).to(device)
    batch = rle.encode_batch(x, capacity=40_000)
    assert batch.offsets.tolist() == [0, len(rle.encode(x).values)]


def test_unchecked_lengths_are_clamped(device):
    lengths = torch.tensor([-(2**63), 2**63 - 1, 2], device=device)
    assert rle.encode_batch(X.to(device), lengths=lengths, check=False).shapes == [(0,), (4,), (2,)]


@pytest.mark.parametrize(
    ("offsets", "lengths", "message"),
    [
        ([0, 9, 4], None, "those of item 1 do not"),
        ([-1, 4, 9], None, "those of item 0 do not"),
        ([0, 4, 13], None, "at most its 12 rows"),
        ([0, 4, 9], [5, 1], "that of item 0 does not"),
    ],
)
def test_bad_jagged_tensors(device, offsets, lengths, message):
    given = [
        None if part is None else torch.tensor(part, device=device) for part in (offsets, lengths)
    ]
    jagged = torch.nested.nested_tensor_from_jagged(X.flatten().to(device), *given)
    with pytest.raises(ValueError, match=message):
        rle.encode_batch(jagged)
    assert rle.encode_batch(jagged, check=False).lengths.sum() <= 12


def jagged(x):
    return torch.nested.nested_tensor(list(x), layout=torch.jagged)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda x: rle.encode_batch(x, lengths=[1, 5, 2]),
            ValueError,
            r"length, 4, but lengths\[1\]",
        ),
        (
            lambda x: rle.encode_batch(x, lengths=-x[:, 0].sign() * (x[:, 0] > 2)),
            ValueError,
            r"lengths\[2\]",
        ),
        (lambda x: rle.encode_batch(x, lengths=[1, 2]), ValueError, "each of the 3 items"),
        (lambda x: rle.encode_batch(x, lengths=x[:, :1]), ValueError, "lengths must be 1-D"),
        (lambda x: rle.encode_batch(x, lengths=x[:, 0] / 2), TypeError, "integer dtype"),
        (lambda x: rle.encode_batch(x, lengths=[1.0, 2, 3]), TypeError, "must be an integer"),
        (lambda x: rle.encode_batch(x[0], lengths=[1] * 4), ValueError, "one for their lengths"),
        (lambda x: rle.encode_batch(list(x), lengths=[1] * 3), TypeError, "one padded tensor"),
        (lambda x: rle.encode_batch(jagged(x), lengths=[1] * 3), TypeError, "one padded tensor"),
        (lambda x: rle.encode_batch(jagged(x[..., None]).transpose(1, 2)), TypeError, "unbind"),
        (lambda x: rle.encode_sparse_batch(jagged(x), x), TypeError, "jagged tensor as xs is"),
        (lambda x: rle.encode_sparse_batch(jagged(x), jagged(x)), ValueError, "share its offsets"),
        (lambda x: rle.encode_sparse_batch(x, x[:, :2], lengths=[1] * 3), ValueError, "masks must"),
        (lambda x: rle.encode_batch(x, capacity=-1), ValueError, "capacity must be from 0"),
    ],
)
def test_refusals(device, call, error, message):
    with pytest.raises(error, match=message):
        call(X.to(device))


def test_a_batch_with_a_capacity_follows_its_tensors(device):
    """As when a CUDA graph is replayed."""
    batch, later = (
        rle.encode_sparse_batch(X.to(device), lengths=lengths, capacity=12)
        for lengths in ([1, 4, 0], [3, 1, 2])
    )
    assert (batch.shapes[0], batch[0].shape) == ((1,), (1,))
    for tensor, its in zip(*map(tree_leaves, (batch, later)), strict=True):
        tensor.copy_(its)
    assert_same(batch, rle.encode_sparse_batch(items_of(X.to(device), [3, 1, 2])))


def test_a_jagged_mask_at_other_offsets_is_refused(device):
    values, lengths = X.flatten().to(device), torch.tensor([2, 2], device=device)
    xs, masks = (
        torch.nested.nested_tensor_from_jagged(
            values, torch.tensor(offsets, device=device), lengths
        )
        for offsets in ([0, 3, 6], [1, 4, 6])
    )
    with pytest.raises(ValueError, match="masks must have the offsets of xs"):
        rle.encode_sparse_batch(xs, masks)


@each_kind
def test_the_gradient_of_one_jagged_item_lands_at_its_offset(device, encode):
    values = torch.arange(1.0, 9, device=device).requires_grad_()
    xs = torch.nested.nested_tensor_from_jagged(values, torch.tensor([5, 7], device=device))
    encode(xs).values.sum().backward()
    assert values.grad.tolist() == [0, 0, 0, 0, 0, 1, 1, 0]
