"""Masks.affine, beside SciPy."""

import math

import numpy as np
import pytest
import torch
from coco_oracle import assert_masks, assorted, noise, rings, small_masks
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from rle.coco import Masks


def warped(dense, matrix, size, nudge=(0, 0)):
    inverse = np.linalg.inv(np.vstack([matrix, [0, 0, 1]]))
    rows, columns = np.indices(size) + 0.5
    x, y = (line[0] * columns + line[1] * rows + line[2] for line in inverse[:2])
    places = [y - 0.5 + nudge[1], x - 0.5 + nudge[0]]
    each = [
        ndimage.map_coordinates(m, places, order=0, mode="grid-constant") for m in dense.numpy()
    ]
    return torch.from_numpy(np.stack(each))


def check(dense, matrix, size, device):
    """A centre within 1e-5 of a border may take any pixel that touches it."""
    found = Masks.from_dense(dense.to(device)).affine(matrix, size)
    pixels = found.to_dense().cpu()
    assert_masks(found, pixels)
    nudges = [(x, y) for x in (-1e-5, 1e-5) for y in (-1e-5, 1e-5)]
    assert torch.stack([pixels == warped(dense, matrix, size, n) for n in nudges]).any(0).all()


def about_the_middle(linear, old, new):
    return np.column_stack([linear, np.divide(new[::-1], 2) - linear @ np.divide(old[::-1], 2)])


@given(small_masks(), st.tuples(*[st.integers(1, 30)] * 2), st.integers(0, 9999))
def test_any_matrix(device, dense, size, seed):
    rng = np.random.default_rng(seed)
    matrix = about_the_middle(
        rng.normal(size=(2, 2)) * 10 ** rng.uniform(-1, 1), dense.shape[1:], size
    )
    check(dense, matrix + [0, 0, 1] * rng.normal(0, 3, (2, 1)), size, device)


@given(
    small_masks(), st.lists(st.sampled_from([0, 0.5, -0.5, 1, -1, 2, -2]), min_size=6, max_size=6)
)
def test_a_centre_on_a_border_takes_the_pixel_after_it(device, dense, numbers):
    matrix = np.add(np.reshape(numbers, (2, 3)), [0, 0, 6])
    if np.linalg.det(matrix[:, :2]) == 0:
        matrix = np.array([[0, -1, 6], [0.5, 0, 6]])
    found = Masks.from_dense(dense.to(device)).affine(matrix, (14, 15))
    assert_masks(found, warped(dense, matrix, (14, 15), (1e-6, 1e-6)))


@pytest.mark.parametrize("degrees", [1e-9, 3, 45, 89.9, 90, 135, 180, 200, 270, 300])
def test_rotations(device, degrees):
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    matrix = about_the_middle(np.array([[cos, -sin], [sin, cos]]), (41, 56), (60, 50))
    check(assorted(41, 56), matrix, (60, 50), device)


def test_a_matrix_and_a_size_for_each_mask(device):
    dense = [rings((1, 20, 30)), noise((1, 7, 5)), rings((1, 9, 40), 3)]
    masks = Masks.cat([Masks.from_dense(one.to(device)) for one in dense])
    matrices = np.random.default_rng(1).normal([[1, 0, 9], [0, 1, 9]], size=(3, 2, 3))
    wanted = [warped(one, matrix, (33, 31)) for one, matrix in zip(dense, matrices, strict=True)]
    for given_as in matrices.tolist(), torch.from_numpy(matrices).to(device):
        assert_masks(masks.affine(given_as, (33, 31)), torch.cat(wanted))


def test_no_pixels(device):
    same = [[1, 0, 0], [0, 1, 0]]
    assert Masks.from_dense(noise((0, 3, 3)).to(device)).affine(same, (4, 5)).shape == (0, 4, 5)
    assert Masks.from_dense(noise((2, 3, 3)).to(device)).affine(same, (0, 5)).shape == (2, 0, 5)
    empty = Masks.from_dense(noise((2, 0, 3)).to(device))
    assert empty.affine(same, (4, 5)).area().tolist() == [0, 0]


def test_a_huge_size_takes_only_its_outline():
    side = 2**16 - 1
    square = Masks.from_boxes([[20_000, 20_000, 20_000, 20_000]], (side, side))
    turned = square.affine([[0.6, -0.8, 36_000], [0.8, 0.6, -12_000]], (side, side))
    assert abs(turned.area().item() - 20_000**2) < 1000
    assert turned.bbox().sub(torch.tensor([16_000, 16_000, 28_000, 28_000])).abs().max() <= 2

    specks = Masks.from_dicts({"size": [1, 2**32 - 1], "counts": [5, 1, 2**32 - 9, 1, 1]})
    mirrored = specks.affine([[-1, 0, 4e8], [0, 1, 0]], (1, 2**32 - 1))
    assert mirrored.bbox().tolist() == [[4e8 - 6, 0, 1, 1]]
    assert specks.affine([[1, 0, 0], [0, 1, 0]], (1, 2**32 - 1)) == specks


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[1, 2, 0], [2, 4, 0]], "must not be singular, but it is"),
        ([[0.1, 0.3, 0], [0.7, 2.1, 0]], "must not be singular"),
        ([[[1, 0, 0], [0, 1, 0]], [[0, 0, 0], [0, 0, 0]]], "singular, but that of mask 1 is"),
        ([[1, 0, math.nan], [0, 1, 0]], "must be finite"),
        ([[1e9, 0, 0], [0, 1, 0]], "within ±4e8"),
        (np.eye(3), r"shape \(2, 3\) or \(2, 2, 3\), but got \(3, 3\)"),
        (np.ones((3, 2, 3)), r"but got \(3, 2, 3\)"),
        ([[1, 0, 0], [0, 1]], "two rows of three numbers"),
    ],
)
def test_bad_matrices(matrix, message):
    with pytest.raises(ValueError, match=message):
        Masks.from_dense(noise((2, 3, 3))).affine(matrix, (3, 3))
