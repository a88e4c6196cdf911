"""Valid arguments for every operator. tests/common/test_every_operator.py runs them."""

import torch

import rle

ops = torch.ops.rle


def _runs(device, dtype):
    """Every dtype can be made from the bytes of small integers."""

    def elements(*numbers):
        bits = torch.tensor(numbers, dtype=torch.uint8, device=device)
        if dtype in (torch.bool, torch.float32):
            return bits.to(dtype)
        return bits.repeat_interleave(dtype.itemsize).view(dtype)

    x, values = elements(0, 0, 0, 1, 1, 1, 1, 1, 2, 2, 0, 0).view(2, 6), elements(1, 2, 3)
    rows, out = elements(1, 2, 3, 3, 0, 1).view(3, 2), elements(*[0] * 8)
    steps, offsets, count = (torch.tensor(n, device=device) for n in ([1, 1, 2], [0, 2, 3], 2))
    bounds, starts = (torch.tensor(n, device=device) for n in ([[0, 1, 2], [1, 2, 4]], [0, 1, 2]))
    mask, keep = torch.arange(12, device=device).view(2, 6) > 4, steps == 1
    return {
        "encode": [(x,)],
        "encode_sparse": [(x,), (x, mask)],
        "encode_slices": [(x, 1)],
        "encode_sparse_slices": [(x, 1, mask)],
        "_encode_fixed": [
            (x, None, True, mask, None, None, False, None, True, 9, False),
            (x, 1, False, None, None, None, False, None, False, 6, False),
        ],
        "_encode_batch": [
            ([x], False, [], None, [], False, False, True, None, True),
            ([x], True, [mask], None, [], False, False, True, 9, False),
            ([x, values], True, [], None, [], True, True, False, None, True),
        ],
        "_encode_ragged": [
            (x, starts, None, True, mask, None, None, False, False, 9, False),
            (x, None, steps[1:], False, None, None, None, False, False, None, True),
        ],
        "decode": [(values, steps, [2, 2])],
        "decode_sparse": [(values, steps, [8]), (values, steps, [4], count)],
        "decode_slices": [(rows, steps, 0, 4)],
        "decode_sparse_slices": [(rows, steps, 0, 4, count)],
        "_decode": [
            (values, steps, [2, 2], None, offsets, False, False),
            (values, steps, None, None, None, False, False),
        ],
        "_decode_list": [(values, steps, [2, 2, 5], [2, 1], offsets, True, True)],
        "_decode_into": [(out, values, steps, None, None, True, False)],
        "_update": [(out, values, steps, count, False, False, None)],
        "_spread": [(rows, bounds, 0, 4)],
        "_spread_into": [(out.view(4, 2), rows, bounds, 0)],
        "_gather": [(rows, steps, 0)],
        "_window": [(rows, steps, count, None, [2], 0, False, 0, 1, False)],
        "_merge": [(rows, steps, 0, 4, False)],
        "_select": [(rows, steps, None, offsets, [2], 0, keep, 2, False)],
        "_compress": [(x, True, 0), (x, False, 1)],
        "_compress_entries": [
            (values, steps, [8], None, True, True, 0),
            (rows, steps, [4, 2], 0, False, True, 1),
        ],
        "_may_shrink": [([x, values], 0.875)],
        "_diff": [([x, values], [x, elements(1, 0, 0)], level) for level in (0, 1)],
        "_write_message": [([x, values], [], 0), ([x], [x], 8)],
        "zero_copy_split": [(x, 1)],
    }


def _numbers(device):
    x = (torch.arange(12, device=device).view(2, 6) // 4).float()
    steps, offsets, count = (torch.tensor(n, device=device) for n in ([1, 1, 2], [0, 2, 3], 2))
    bounds, half = torch.tensor([[0, 1, 2], [1, 2, 4]], device=device), torch.tensor(0.5)
    return {
        "encode_topk": [(x, 3)],
        "_largest": [(x.flatten(), [4, 8], [2, 1])],
        "_encode_fixed": [
            (x, None, True, None, half, None, False, None, True, 9, False),
            (x, None, True, None, None, None, False, 3, False, 5, True),
        ],
        "_update": [(x.flatten() + 1, x[1, :3], steps, None, False, True, half)],
        "_collect": [([x], steps, None, offsets, sparse, True) for sparse in (False, True)],
        "_reduce": [(x, bounds, 1, reduction) for reduction in range(3)],
        "_reduce_entries": [
            (x, steps + 1 - steps // 2, None, 1, op, False, op == 1) for op in range(3)
        ],
        "_bounds": [(steps, None, offsets, [2], False, False, offsets, False)],
        "_borders": [
            (steps, count, None, [2], False, 0),
            (steps - 2, None, None, [4], True, 0),
            (steps, None, offsets, [2], False, 2),
        ],
        "_label": [(steps, None, offsets, [2], False, False)],
        "_find": [(steps, None, [4], 0, False, offsets, False)],
        "_cut": [(steps, count, steps, count, 2, False, False)],
    }


def _blobs(device):
    old = torch.zeros(2, 3, device=device)
    blob, deltas = rle.compress(old), ops._diff([old + 1], [old], 0)
    heads, applied = ops._blob_heads(deltas), torch.tensor(False)
    message = torch.zeros(256, dtype=torch.uint8, device=device)
    request, cell = (
        torch.tensor([0, 0, len(deltas[0])]),
        torch.tensor([2, 0, 2, 2, 0, 2, 0, 3, 3, 0, 3]),
    )
    changes = deltas[0], [old], heads.view(torch.int64), request, cell
    *arenas, staged = ops._read_changes(*changes)
    table = torch.cat([torch.zeros(4, dtype=torch.int64), staged[0, :5]])
    return {
        "_read_blob": [(blob, 99)],
        "_blob_heads": [([blob, *deltas],)],
        "_patch": [([old], deltas, heads, True, flag) for flag in (None, applied)],
        "_read_changes": [changes],
        "_update_cells": [([old.clone()], arenas, table, cell, table[:3] * 0, applied.clone())],
        "_seal_message": [(message, torch.zeros(128, dtype=torch.uint8))],
        "_open_message": [(message, 1, 1)],
    }


def _masks(device):
    dense = (torch.arange(3 * 9 * 16, device=device).view(3, 9, 16) // 5 % 3).float()
    edges, offsets = ops._coco_encode(dense, None)
    measured = edges, offsets, ops._coco_measure(edges, offsets, None, 9)
    masks, half = (edges, offsets, None, [9, 16]), torch.tensor(0.5)
    order = torch.arange(3, device=device)
    boxes = torch.tensor([[1.5, 0, 12, 7]] * 3, device=device)
    shear = torch.tensor([[[1, 0.5, 0], [0, 2, 1]]], dtype=torch.float64, device=device)
    on_host = edges.cpu(), offsets.cpu(), torch.tensor([[9, 16]] * 3), [9, 16]
    return {
        "_coco_encode": [
            (dense, half),
            (dense, half, [20, 20]),
            (dense, half, [20, 20], None, boxes.double()),
        ],
        "_coco_decode": [(edges, offsets, 9, 16)],
        "_coco_measure": [(edges, offsets, x, None) for x in (None, offsets.new_full((3,), 9))],
        "_coco_compare": [
            (*measured, *measured, order == 1, False, 0.0),
            (edges, offsets[:2], measured[2][:1], *measured, None, True, None),
        ],
        "_coco_suppress": [
            (*measured, order, 0.5, None),
            (*measured, order, 0.5, order // 2, True),
        ],
        "_coco_combine": [
            (edges, offsets[-2:], *masks, 6),
            (edges, offsets, *masks, 14, order[1:].view(1, 2)),
        ],
        "_coco_merge": [(edges, offsets, [9, 16], False)],
        "_coco_crop": [(*masks, None, 1, -2, None, [5, 30])],
        "_coco_flip": [(*masks, horizontal) for horizontal in (False, True)],
        "_coco_resize": [(*masks, [20, 7], True)],
        "_coco_affine": [(*masks, shear, [20, 17])],
        "_coco_roi_align": [(*masks, boxes, None, [3, 5]), (*masks, boxes[:2], order[1:], [2, 2])],
        "_coco_sample": [
            (*measured, None, [9, 16], boxes.view(count, -1, 2) / 13) for count in (1, 3)
        ],
        "_coco_paint": [(edges, offsets, [9, 16], offsets)],
        "_coco_morph": [(*on_host, step, 2, True) for step in range(8)],
        "_coco_split": [(*on_host, False)],
        "_coco_group": [(on_host[1] % 3, on_host[1], 0)],
    }


def of_any_dtype(device, dtype):
    """Lists of arguments by name, for the operators that only move and compare elements."""
    return _runs(device, dtype)


def of_every_operator(device):
    samples = {}
    for family in _runs(device, torch.float32), _numbers(device), _blobs(device), _masks(device):
        for name, calls in family.items():
            samples.setdefault(name, []).extend(calls)
    return samples
