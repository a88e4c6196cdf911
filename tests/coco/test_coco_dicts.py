"""The dicts that people save, well formed and not, and the Masks that hold them."""

import copy
import io
import itertools
import json
import pickle
import types

import numpy as np
import pytest
import torch
from coco_oracle import assorted, dense_of, dicts_of, string_of
from hypothesis import given
from hypothesis import strategies as st

from rle import coco

GOOD = {"size": [5, 5], "counts": "1d01_O"}
COUNTS = [1, 20, 1, 3]


@pytest.mark.parametrize(
    "saved",
    [
        *({**GOOD, "counts": text} for text in (" 1d01_O", "1d01_O\n", "\t1d01_O \r\n")),
        *({**GOOD, "counts": kind(b"1d01_O\n")} for kind in (bytes, bytearray, memoryview)),
        {**GOOD, "counts": np.str_("1d01_O")},
        *({**GOOD, "counts": kind(COUNTS)} for kind in (list, tuple, np.uint32, torch.tensor)),
        {**GOOD, "counts": [1.0, np.int64(20), np.float32(1), 3]},
        {**GOOD, "counts": [1, 20, 1, 3, 0, 0]},
        {**GOOD, "counts": [0, 0, 1, 12, 0, 8, 1, 3]},
        {**GOOD, "size": (5, 5)},
        {**GOOD, "size": [np.int32(5), np.uint64(5)]},
        {**GOOD, "size": [5.0, np.float32(5)]},
        *({**GOOD, "size": kind([5, 5])} for kind in (np.array, torch.tensor, torch.Size)),
        {"area": 23, "iscrowd": 1, **GOOD},
        types.MappingProxyType(GOOD),
    ],
)
def test_accepted_forms(saved):
    assert coco.Masks.from_dicts([saved]).to_dicts() == [GOOD]
    assert torch.equal(coco.decode(saved), dense_of(COUNTS, 5, 5))


def test_any_iterable_of_dicts():
    for rles in ((GOOD, GOOD), iter([GOOD, GOOD]), np.array([GOOD, GOOD])):
        assert coco.area(rles).tolist() == [23, 23]


def with_counts(counts):
    return {"size": [5, 5], "counts": counts}


def with_size(size):
    return {"size": size, "counts": "6"}


MALFORMED = [
    (with_counts([1, 20]), "sum to the 25 pixels of size, but sum to only 21"),
    (with_counts("1d0"), "sum to only 21"),
    (with_counts(""), "sum to only 0"),
    (with_counts([]), "sum to only 0"),
    (with_counts([1, 20, 5]), "sum to more: 26 by count 2"),
    (with_counts("1d05"), "sum to more: 26 by count 2"),
    (with_counts([2**32, 25]), "sum to more"),
    (with_counts([1, 2**63 - 1, 2**63 - 1, 26]), "sum to more"),
    (with_counts([20, -1, 6]), "not be negative, but count 1 is -1"),
    (with_counts(string_of([10, 2, 10, -1, 4])), "not be negative, but count 3 is -1"),
    (with_counts("1d0p"), "outside the alphabet '0' to 'o' at position 3: 'p'"),
    (with_counts("1d/"), "outside the alphabet .* position 2: '/'"),
    (with_counts(" 1d0 1_O"), "outside the alphabet .* position 4: ' '"),
    (with_counts("1d01_O\0"), "outside the alphabet .* position 6: byte 0"),
    (with_counts("1d0é"), "outside the alphabet .* position 3"),
    (with_counts("1d0\ud800"), "outside the alphabet .* position 3"),
    (with_counts(b"1d0\xff"), "outside the alphabet .* byte 255"),
    (with_counts(str(b"1d01_O")), r"outside the alphabet .* str\(\) of a bytes object"),
    (with_counts("1d01_"), "cut off in the middle of a number"),
    (with_counts("1" + "o" * 10000), "too long at position 1"),
    (with_counts([1, 20.5, 3.5]), "whole numbers .* count 1 is 20.5"),
    (with_counts([2**64]), "whole numbers"),
    (with_counts([[0, 0, 4, 0, 4, 4]]), "whole numbers"),
    (with_counts(None), "counts must be a str, bytes or a list of ints, but got NoneType"),
    ({"size": [5, 5]}, '"counts" is missing'),
    ({"counts": "6"}, '"size" is missing'),
    ({"id": 1, "segmentation": GOOD}, 'pass its "segmentation"'),
    (with_size([-2, -3]), r"size must not be negative, but got \[-2, -3\]"),
    (with_size([2**16, 2**16]), r"fewer than 2\^32 pixels"),
    (with_size([2**62, 4]), r"fewer than 2\^32 pixels"),
    *(
        (with_size(size), r"size must be \[height, width\] in whole numbers")
        for size in (6, None, [6], [1, 2, 3], [1.5, 4], ["2", "3"], "23", [True, 6], [np.nan, 1])
    ),
    ([[0.0, 0.0, 4.0, 0.0, 4.0, 4.0]], "polygon"),
    ([0, 0, 4, 0, 4, 4], "polygon"),
    (4.5, "polygon"),
]


@pytest.mark.parametrize(("bad", "cause"), MALFORMED, ids=range(len(MALFORMED)))
def test_malformed_dicts_are_refused_by_index_and_cause(bad, cause):
    rles = [GOOD, GOOD, bad, GOOD]
    for name, call in [
        ("rles", lambda: coco.decode(rles)),
        ("rles", lambda: coco.Masks.from_dicts(rles)),
        ("m", lambda: coco.area(rles)),
        ("m", lambda: coco.bbox(rles)),
        ("m", lambda: coco.merge(rles)),
        ("m", lambda: coco.nms(rles, [1, 2, 3, 4], 0.5)),
        ("a", lambda: coco.iou(rles, [GOOD])),
        ("b", lambda: coco.iou([GOOD], rles)),
    ]:
        with pytest.raises(ValueError, match=f"^mask 2 of {name}: .*{cause}"):
            call()


def test_doubled_backslashes_are_named():
    one = {"size": [10, 10], "counts": string_of([44, 56])}
    escaped_twice = {**one, "counts": json.dumps(one["counts"])[1:-1]}
    assert coco.area([one]).tolist() == [56]
    with pytest.raises(ValueError, match=r"mask 0 of m: counts must sum .* doubled backslashes"):
        coco.area([escaped_twice])
    # Two backslashes in a row are also a valid part of a number.
    valid = {"size": [1, 1420], "counts": "\\\\1"}
    assert coco.area([valid]).tolist() == [0]


@pytest.mark.parametrize(
    ("rles", "message"),
    [
        ([GOOD, None], "mask 1 of rles: expected an RLE dict, but got NoneType"),
        (["1d01_O"], "mask 0 of rles: expected an RLE dict, but got str"),
        (json.dumps(GOOD), "rles must be RLE dicts or Masks, but got str"),
        (torch.zeros(1, 5, 5), "rles must be RLE dicts or Masks, but got Tensor"),
        (np.zeros((1, 5, 5)), "but got ndarray. rle.coco.encode makes them from dense masks"),
        (np.zeros((5, 5), bool), "but got ndarray. rle.coco.encode makes them from dense masks"),
        ([GOOD, np.zeros((5, 5))], "mask 1 of rles: .* a dense numpy.ndarray. rle.coco.encode"),
        ([torch.zeros(5, 5)], "mask 0 of rles: .* a dense Tensor. rle.coco.encode"),
        (None, "rles must be RLE dicts or Masks, but got NoneType"),
    ],
)
def test_wrong_types(rles, message):
    with pytest.raises(TypeError, match=message):
        coco.decode(rles)


@given(st.lists(st.integers(0, 3) | st.integers(0, 2**28), max_size=15))
def test_strings_and_lists_give_the_same_shortest_counts(counts):
    runs = [(index % 2, count) for index, count in enumerate(counts) if count > 0]
    groups = itertools.groupby([(0, 0), *runs], key=lambda run: run[0])
    shortest = [sum(count for _, count in group) for _, group in groups]
    size = [1, sum(counts)]
    rles = [{"size": size, "counts": counts}, {"size": size, "counts": string_of(counts)}]
    expected = {"size": size, "counts": string_of(shortest)}
    assert coco.Masks.from_dicts(rles).to_dicts() == [expected] * 2


def test_the_largest_differences_round_trip():
    rles = [
        {"size": [2**32 - 1, 1], "counts": string_of(counts)}
        for counts in ([1, 2**32 - 4, 1, 1], [1, 1, 1, 2**32 - 4], [2**32 - 1], [0, 2**32 - 1])
    ]
    assert coco.Masks.from_dicts(rles).to_dicts() == rles


def test_mixed_sizes(device):
    rles = [GOOD, GOOD, {"size": [2, 3], "counts": "33"}]
    packed = coco.Masks.from_dicts(rles, device)
    assert packed.to_dicts() == rles
    assert packed.sizes == [(5, 5), (5, 5), (2, 3)]
    assert coco.area(packed).tolist() == [23, 23, 3]
    assert coco.bbox(packed).tolist() == [[0, 0, 5, 5], [0, 0, 5, 5], [1, 0, 2, 2]]
    assert packed[:2].to_dense().shape == (2, 5, 5)
    assert "size=mixed" in repr(packed)
    for call in (
        packed.to_dense,
        lambda: coco.decode(rles),
        lambda: coco.iou(packed, [GOOD]),
        lambda: coco.iou([GOOD], packed),
        lambda: coco.merge(packed),
        lambda: coco.nms(packed, [1, 2, 3], 0.5),
    ):
        with pytest.raises(ValueError, match=r"mask 0 has \[5, 5\] and mask 2 has \[2, 3\]"):
            call()
    with pytest.raises(ValueError, match=r"mask 0 of a has \[3, 2\] and mask 0 of b has \[2, 3\]"):
        coco.iou([with_size([3, 2])], packed[2])


def test_indexing(device):
    masks = assorted(9, 7)
    packed = coco.Masks.from_dense(masks.to(device))
    rles = np.array(dicts_of(masks))
    flags = [index % 3 == 0 for index in range(len(masks))]
    indices = [3, -1, np.int64(7), np.s_[2:9], np.s_[::-2], np.s_[5:2], [], [8, 8, -2, 0], flags]
    for index in indices:
        picked = packed[index]
        assert picked.device == device
        assert picked.to_dicts() == np.atleast_1d(rles[index]).tolist()
        assert picked.to_dense().shape == (len(picked), 9, 7)
    for index in (7, [8, 8, -2, 0], flags):
        assert packed[torch.tensor(index, device=device)].to_dicts() == packed[index].to_dicts()
    assert [one.to_dicts()[0] for one in packed] == rles.tolist()
    assert packed[0].nbytes == 16
    for index in (11, -12, 10**30, [0, 11], [True, False]):
        with pytest.raises(IndexError, match="11 masks"):
            packed[index]
    for index in (1.0, "a", None, (0, 1), [[0]], [0.5]):
        with pytest.raises(TypeError, match="index must"):
            packed[index]


def saved_and_loaded(packed):
    file = io.BytesIO()
    torch.save(packed, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, saved_and_loaded, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies_and_pickles(device, clone):
    masks = assorted(9, 7).to(device)
    for count in (len(masks), 0):
        again = clone(coco.Masks.from_dense(masks[:count]))
        assert again.device == device
        assert torch.equal(again.to_dense(), masks[:count])


def test_the_form_of_a_pickle_is_fixed():
    _, (kind,), state, *_ = coco.Masks.from_dicts([GOOD]).__reduce_ex__(2)
    assert (kind.__module__, kind.__qualname__) == ("rle.coco", "Masks")
    assert state.pop("device").shape == (0,)
    assert state == {"rles": [GOOD], "size": (5, 5)}


def test_a_damaged_pickle_is_refused():
    damaged = pickle.dumps(coco.Masks.from_dicts([GOOD])).replace(b"1d01_O", b"1d02_O")
    with pytest.raises(ValueError, match="counts must sum"):
        pickle.loads(damaged)


def test_masks_have_no_public_constructor():
    with pytest.raises(TypeError, match="from_dicts"):
        coco.Masks([GOOD])
