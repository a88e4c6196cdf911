"""The private operators behind rle.coco, which anyone can call with anything."""

import pytest
import torch
from coco_oracle import rings

import rle  # noqa: F401

ops = torch.ops.rle


def measured(device):
    edges, offsets = ops._coco_encode(rings((3, 9, 16)).to(device), None)
    return edges, offsets, ops._coco_measure(edges, offsets, offsets.new_full((3,), 9), 0)


def transforms(edges, offsets, sizes, size):
    masks = edges, offsets, sizes, size
    boxes = offsets.new_tensor([[-1, 2, 11, 8]] * len(offsets)).float()
    extents = offsets.new_tensor([[9, -(2**62), -5, 2**63 - 1, 2**62]] * (len(offsets) - 1))
    turns = [
        offsets.new_tensor([[[x, y, 5], [1, 2, 0]]]).double() for x in (1, -1) for y in (3, -3)
    ]
    return [
        *((ops._coco_affine, (*masks, turn, [20, 17])) for turn in turns),
        (ops._coco_roi_align, (*masks, boxes, offsets, [3, 5])),
        (ops._coco_sample, (edges, offsets, extents, sizes, size, boxes.view(1, -1, 2) / 12)),
        (ops._coco_combine, (edges, offsets, *masks, 14, offsets[1:].view(-1, 2))),
        (ops._coco_combine, (edges, offsets[-2:], *masks, 6)),
        (ops._coco_merge, (edges, offsets, size, False)),
        (ops._coco_crop, (*masks, None, 1, -2, None, [5, 30])),
        *((ops._coco_flip, (*masks, horizontal)) for horizontal in (False, True)),
        (ops._coco_resize, (*masks, [20, 7], True)),
        (ops._coco_paint, (edges, offsets, size, offsets)),
    ]


def host_steps(*masks):
    return [
        *((ops._coco_morph, (*masks, step, 2, True)) for step in range(8)),
        (ops._coco_split, (*masks, False)),
    ]


@pytest.mark.parametrize("reach", [200, 2**31 - 1])
@pytest.mark.parametrize("width", [16, 13])
def test_wrong_contents_stay_in_bounds(device, reach, width):
    generator = torch.Generator().manual_seed(reach)

    def random(reach, *shape):
        return torch.randint(-reach // 8, reach, shape, generator=generator).to(device)

    edges, offsets = random(reach, 151).int(), random(200, 13)
    assert ops._coco_decode(edges, offsets, 9, width).view(torch.uint8).max() <= 1
    assert ops._coco_measure(edges, offsets, random(9, 12), 0).min() >= 0
    parts = edges, offsets, random(2**62, 12, 5)
    assert ops._coco_compare(*parts, *parts, None, False, 0).shape == (12, 12)
    assert ops._coco_suppress(*parts, random(2**62, 12), 0.5, None)[0]
    for operator, arguments in transforms(edges, offsets, None, [9, width]):
        try:
            made = operator(*arguments)
        except RuntimeError as error:
            made = str(error)
        if isinstance(made, str):
            assert "the input changed" in made
        elif not isinstance(made, torch.Tensor):
            assert all((own.diff() > 0).all() for own in made[0].split(made[1].diff().tolist()))


@pytest.mark.parametrize("edges", [[5, 3], [1, 2, 2, 4], [0, 145], [0, -1]])
def test_host_steps_refuse_wrong_edges(edges):
    parts = torch.tensor(edges, dtype=torch.int32), torch.tensor([0, 0, len(edges)])
    for operator, arguments in host_steps(*parts, None, [9, 16]):
        with pytest.raises(RuntimeError, match="the input changed"):
            operator(*arguments)


@pytest.mark.parametrize("number", [torch.nan, torch.inf, -torch.inf, 1e300, -1e30, 1e-300])
def test_wild_coordinates_stay_in_bounds(device, number):
    dense = rings((6, 9, 16)).to(device)
    masks = *ops._coco_encode(dense, None), None, [9, 16]
    wild = torch.eye(6, dtype=torch.bool, device=device)
    matrices = torch.tensor([1, 0.5, 0, 0.2, 1, 0], device=device).double().where(~wild, number)
    boxes = torch.tensor([0, 0, 9, 9], device=device).double().where(~wild[:, :4], number)
    for edges, offsets in (
        ops._coco_affine(*masks, matrices.view(6, 2, 3), [9, 16]),
        ops._coco_encode(dense, torch.tensor(0.5), [9, 16], None, boxes),
    ):
        assert ((edges >= 0) & (edges <= 9 * 16)).all()
        assert all((own.diff() > 0).all() for own in edges.split(offsets.diff().tolist()))
    targets = ops._coco_roi_align(*masks, boxes.float(), None, [3, 3])
    assert ((targets >= 0) & (targets <= 1)).all()


def test_wrong_shapes_are_refused(device):
    edges, offsets, extents = parts = measured(device)
    for name, call in [
        ("masks", lambda: ops._coco_encode(extents, None)),
        ("threshold", lambda: ops._coco_encode(extents[None], torch.zeros(2))),
        ("edges", lambda: ops._coco_decode(edges.long(), offsets, 9, 16)),
        ("edges", lambda: ops._coco_decode(edges[::2], offsets, 9, 16)),
        ("offsets", lambda: ops._coco_decode(edges, offsets[:0], 9, 16)),
        ("size", lambda: ops._coco_decode(edges, offsets, -9, 16)),
        ("heights", lambda: ops._coco_measure(edges, offsets, offsets, 0)),
        ("extents", lambda: ops._coco_compare(*parts, edges, offsets, extents[:2], None, False, 0)),
        ("iscrowd", lambda: ops._coco_compare(*parts, *parts, offsets.bool(), False, 0)),
        ("order", lambda: ops._coco_suppress(*parts, offsets, 0.5, None)),
    ]:
        with pytest.raises(ValueError, match=f"^{name} must"):
            call()
