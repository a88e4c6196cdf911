"""COCO's format and measures by dense arithmetic, and seeded masks to try them on."""

import numpy as np
import torch
from hypothesis import strategies as st


def counts_of(mask):
    flat = np.asarray(mask, bool).ravel(order="F")
    changes = np.flatnonzero(np.diff(flat, prepend=False))
    return np.diff([0, *changes, flat.size]).tolist()


def string_of(counts):
    text = ""
    for index, count in enumerate(counts):
        number = count - counts[index - 2] if index > 2 else count
        groups = (number if number >= 0 else ~number).bit_length() // 5 + 1
        for group in range(groups):
            text += chr(48 + (number >> 5 * group) % 32 + 32 * (group < groups - 1))
    return text


def dicts_of(masks):
    masks = masks.cpu().numpy()
    return [{"size": list(mask.shape), "counts": string_of(counts_of(mask))} for mask in masks]


def dense_of(counts, height, width):
    flat = np.repeat(np.arange(len(counts)) % 2 == 1, counts)
    return torch.from_numpy(flat.reshape(width, height).T.copy())


def boxes_of(masks):
    boxes = []
    for mask in masks:
        rows, columns = np.nonzero(mask.numpy())
        if len(rows) == 0:
            boxes.append([0, 0, 0, 0])
        else:
            boxes.append([columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1])
    return boxes


def ious_of(a, b, iscrowd=None):
    a, b = a.flatten(1).double(), b.flatten(1).double()
    shared = a @ b.T
    union = a.sum(1)[:, None] + b.sum(1) - shared
    if iscrowd is not None:
        union = torch.where(torch.as_tensor(iscrowd).bool(), a.sum(1)[:, None], union)
    return shared / union.clamp(min=1)


def kept_by_nms(masks, scores, threshold):
    ious, kept = ious_of(masks, masks).tolist(), []
    for index in sorted(range(len(masks)), key=lambda index: -scores[index]):
        if all(ious[index][winner] <= threshold for winner in kept):
            kept.append(index)
    return kept


def noise(shape, density=0.5, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).random(shape) < density)


def rings(shape, seed=0):
    """Ellipses with holes, some of which cross the borders."""
    count, height, width = shape
    y, x, tall, wide = np.random.default_rng(seed).random((4, count, 1, 1))
    rows, columns = np.linspace(0, 1, height)[:, None], np.linspace(0, 1, width)
    radius = np.hypot((rows - y) / (0.1 + 0.5 * tall), (columns - x) / (0.1 + 0.5 * wide))
    return torch.from_numpy((radius < 1) & (radius > 0.3))


def assorted(height, width, seed=0):
    """Eleven masks: empty, full, one pixel in each corner, rings, and noise of three densities."""
    plain = torch.zeros(6, height, width, dtype=torch.bool)
    plain[1] = plain[2, :1, :1] = plain[3, -1:, :1] = plain[4, :1, -1:] = plain[5, -1:, -1:] = True
    noisy = [noise((1, height, width), density, seed) for density in (0.02, 0.5, 0.98)]
    return torch.cat([plain, rings((2, height, width), seed), *noisy])


@st.composite
def small_masks(draw, count=3, most=9):
    """Noise that is often stretched, so that it has full and empty columns too."""
    height, width = draw(st.integers(1, most)), draw(st.integers(1, most))
    density, seed = draw(st.sampled_from([0.1, 0.5, 0.9])), draw(st.integers(0, 999))
    masks = noise((count, height, width), density, seed)
    columns = torch.from_numpy(np.random.default_rng(seed).integers(0, 6, (count, 1, width)))
    masks = (masks | (columns == 0)) & (columns != 1) if draw(st.booleans()) else masks
    return masks.repeat_interleave(draw(st.sampled_from([1, 1, 3])), 2)


def assert_masks(found, dense):
    """Also that each has its one form: no run is empty, or touches the next."""
    assert found.to_dicts() == dicts_of(dense)
