"""The right answers, from a few lines of NumPy on raw bits."""

import math

import numpy as np
import torch


def bits(tensor):
    """One row of bytes for each element, in logical order."""
    plain = tensor.detach().cpu()
    if plain.dtype == torch.complex128 and plain.data_ptr() % 16:  # Torch would crash on it.
        copy = torch.view_as_real(plain.conj() if plain.is_conj() else plain).clone()
        plain = torch.view_as_complex(copy * torch.tensor([1, -1 if plain.is_conj() else 1]))
    plain = plain.resolve_conj().resolve_neg()
    packed = torch.empty(plain.numel(), dtype=plain.dtype)
    packed.view(plain.shape).copy_(plain)
    return packed.view(torch.uint8).numpy().reshape(plain.numel(), plain.element_size())


def runs(x):
    return _equal_rows(bits(x))


def _equal_rows(rows):
    is_start = np.ones(len(rows), bool)
    is_start[1:] = (rows[1:] != rows[:-1]).any(axis=1)
    starts = np.flatnonzero(is_start)
    return rows[starts], np.diff(starts, append=len(rows))


def sparse_runs(x, keep):
    positions = np.flatnonzero(keep)
    return bits(x)[positions], np.diff(positions, prepend=-1) - 1


def nonzero(x):
    wide = x.cpu().to(torch.complex128 if x.is_complex() else torch.float64)
    with np.errstate(invalid="ignore"):  # Random bits hold signalling NaNs.
        return wide.resolve_conj().numpy().reshape(-1) != 0


def masked(x, keep):
    return bits(x) * np.reshape(keep, (-1, 1)).astype(np.uint8)


def assert_same_bits(found, wanted):
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    assert np.array_equal(bits(found), bits(wanted))


def assert_entries(encoded, wanted):
    values, steps = encoded
    assert np.array_equal(steps.cpu().numpy(), wanted[1])
    assert np.array_equal(bits(values), wanted[0])


def slice_bits(x, dim):
    """One row of bytes for each slice along `dim`."""
    moved = x.movedim(dim, 0)
    return bits(moved).reshape(len(moved), math.prod(moved.shape[1:]) * x.element_size())


def slice_runs(x, dim):
    return _equal_rows(slice_bits(x, dim))


def kept_slices(x, dim, keep):
    """`keep` has a flag for each element."""
    flags = np.moveaxis(np.reshape(keep, x.shape), dim, 0)
    positions = np.flatnonzero(flags.any(tuple(range(1, x.dim()))))
    return slice_bits(x, dim)[positions], np.diff(positions, prepend=-1) - 1


def assert_slices(encoded, wanted):
    values, steps = encoded
    assert np.array_equal(steps.cpu().numpy(), wanted[1])
    assert np.array_equal(slice_bits(values, encoded.dim), wanted[0])
