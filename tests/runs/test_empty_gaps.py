"""A gap of -1 keeps nothing, so sparse padding needs no `count` to be told apart."""

import oracle
import pytest
import torch
from torch.utils.data import default_collate

import rle

OLD = torch.arange(1.0, 13.0).view(6, 2)
NEW = OLD.index_put((torch.tensor([1, 3]), torch.tensor([0, 1])), torch.tensor([0.0, -5.0]))

PADDED = {
    "reference": lambda new, old: rle.encode_sparse(new, reference=old, capacity=4),
    "unchecked": lambda new, old: rle.encode_sparse(new, new != old, capacity=40, check=False),
    "slices": lambda new, old: rle.encode_sparse(new, reference=old, dim=0, capacity=4),
    "topk": lambda new, old: rle.encode_sparse(new, topk=12, capacity=14),
    "topk of slices": lambda new, old: rle.encode_sparse(new, topk=12, dim=0, capacity=8),
}


@pytest.mark.parametrize("name", PADDED)
def test_padding_without_its_count_patches_nothing(device, name):
    new, old = NEW.to(device), OLD.to(device, copy=True)
    padded = PADDED[name](new, old)
    values, gaps = padded
    count = int(padded.count)
    assert gaps[count:].tolist() == [-1] * (len(gaps) - count) != []
    assert not values[count:].any()
    rle.patch_(old, rle.SparseRuns(values, gaps, old.shape, dim=padded.dim))
    assert old.tolist() == NEW.tolist()


def test_a_batch_is_padded_alike(device):
    batch = rle.encode_sparse_batch(torch.eye(2, device=device), capacity=4)
    assert batch.gaps.tolist() == [0, 1, -1, -1]


def test_padding_of_zeros_still_follows_its_count(device):
    """Results were once stored so."""
    parts = torch.tensor([9.0, 0, 0], device=device), torch.tensor([1, 0, 0], device=device)
    stored = rle.SparseRuns(*parts, [4], count=1)
    assert rle.patch_(torch.ones(4, device=device), stored).tolist() == [1, 9, 1, 1]
    assert rle.decompress(rle.compress(stored)).gaps.tolist() == [1]


def with_empties(clean, share, dtype):
    """The same encoding with empty entries among its own, whose values must not be used."""
    entries, device = len(clean.gaps), clean.device
    generator = torch.Generator().manual_seed(entries)
    size = int((entries + 1) / (1 - share)) + 2
    places = torch.randperm(size, generator=generator)[:entries].sort().values.to(device)
    gaps = torch.full((size,), -1, dtype=dtype, device=device)
    gaps[places] = clean.gaps.to(dtype)
    values = torch.full((size, *clean.values.shape[1:]), 99.0, device=device)
    values[places] = clean.values
    return rle.SparseRuns(values, gaps, clean.shape, dim=clean.dim), places


def sample(rows, density, device):
    generator = torch.Generator().manual_seed(rows)
    kept = torch.rand(rows, 1, generator=generator) < density
    return (torch.randint(1, 9, (rows, 2), generator=generator) * kept).float().to(device)


@pytest.mark.parametrize("dim", [None, 0])
@pytest.mark.parametrize(
    ("rows", "density", "share", "dtype"),
    [
        (5, 0.0, 0.5, torch.int8),
        (9, 0.5, 0.5, torch.int16),
        (9000, 1.0, 0.001, torch.int32),
        (30_000, 0.1, 0.5, torch.int32),
        (9000, 0.001, 0.998, torch.int64),
    ],
)
def test_empty_entries_may_stand_anywhere(device, rows, density, share, dtype, dim):
    x = sample(rows, density, device)
    clean = rle.encode_sparse(x, dim=dim)
    padded, places = with_empties(clean, share, dtype)
    for check in (True, False):
        assert rle.decode(padded, check=check).equal(x)
        assert rle.patch_(torch.full_like(x, -1), padded, check=check).equal(x.where(x != 0, -1))
        assert rle.add_(torch.ones_like(x), padded, 2, check=check).equal(1 + 2 * x)
    assert rle.decode(padded, out=x.new_ones(2, rows).t()).equal(x)
    assert rle.take(padded, torch.arange(x.numel(), device=device)).equal(x.flatten())
    assert padded.indices.equal(clean.indices)
    coo, wanted = padded.to_sparse_coo(), clean.to_sparse_coo()
    assert coo.indices().equal(wanted.indices())
    assert coo.values().equal(wanted.values())
    for level in (0, 1):
        oracle.assert_same_bits(rle.compress(padded, level=level), rle.compress(clean, level=level))
    assert rle.narrow(padded, 1, rows - 2).gaps.equal(rle.narrow(clean, 1, rows - 2).gaps)
    assert rle.cat([padded, padded]).gaps.equal(rle.cat([clean, clean]).gaps)
    assert rle.decode(default_collate([padded, clean, padded])).equal(torch.stack([x] * 3))
    if dim is not None:
        assert rle.decode(rle.cat([padded, clean], dim=1)).equal(torch.cat([x, x], 1))

    values = padded.values.requires_grad_()
    (grad,) = torch.autograd.grad(rle.decode(padded), values, x)
    assert grad.equal(torch.zeros_like(values).index_put((places,), clean.values))


def test_slices_are_compressed_under_vmap():
    def blob_of(values, gaps):
        return rle.compress(rle.SparseRuns(values, gaps, (6, 2), dim=0))

    values, gaps = OLD.view(2, 3, 2), torch.tensor([[0, -1, 1], [-1, 2, 0]])
    blobs = torch.vmap(blob_of)(values, gaps)
    assert [rle.decompress(blob).indices.tolist() for blob in blobs] == [[0, 2], [2, 3]]


def test_a_gap_below_that_is_refused(device):
    parts = torch.ones(3, device=device), torch.tensor([-1, 0, -2], device=device)
    with pytest.raises(ValueError, match=r"gaps must not be below -1.*gaps\[2\]"):
        rle.decode(rle.SparseRuns(*parts, [4]))
