"""Polygons, boxes and Kaggle's text."""

import io
import json

import numpy as np
import pytest
import torch
from coco_oracle import assert_masks, assorted, counts_of, small_masks
from hypothesis import given, settings
from hypothesis import strategies as st

from rle import coco
from rle.coco import Masks

peer = pytest.importorskip("pycocotools.mask")

# Whole numbers, halves and tenths meet the ties of the rounding.
COORDINATES = st.one_of(
    st.integers(-3, 15), st.integers(-30, 150).map(lambda n: n / 10), st.floats(-300, 300)
)
RINGS = st.lists(st.tuples(COORDINATES, COORDINATES), min_size=3, max_size=9).map(
    lambda points: [*sum(points, ())]
)
SIDES = st.integers(1, 12)


def drawn(rings, height, width):
    merged = peer.merge(peer.frPyObjects(rings, height, width))
    return {"size": merged["size"], "counts": merged["counts"].decode()}


def test_examples():
    rings = [[0.5, 0.5, 4.5, 0.5, 2.5, 3.5]], [[0, 0, 4, 0, 0, 4, 4, 4]]
    assert [own["counts"] for own in Masks.from_coco(rings, [4, 5]).to_dicts()] == [
        "5131OO4",
        "32110O2O1",
    ]
    masks = Masks.from_dicts({"size": [3, 4], "counts": "42102"})
    assert masks.to_dicts(compressed=False) == [{"size": [3, 4], "counts": [4, 2, 1, 2, 3]}]
    assert (masks.to_pairs(), masks.to_pairs("C")) == (["5 2 8 2"], ["6 2 10 2"])


@settings(max_examples=300)
@given(st.lists(RINGS, min_size=1, max_size=3), SIDES, SIDES)
def test_any_polygon(rings, height, width):
    assert Masks.from_coco([rings], (height, width)).to_dicts() == [drawn(rings, height, width)]


@pytest.mark.parametrize(("reach", "step"), [(1, 0.01), (1, 0.1), (1, 1), (30, 0.2)])
def test_many_polygons(reach, step):
    rng = np.random.default_rng(0)
    points = np.round((50 + rng.uniform(-60, 60, (1000, 6, 2)) * reach) / step) * step
    points[::3, 2] = points[::3, 1]
    rings = points.reshape(-1, 1, 12).tolist()
    assert Masks.from_coco(rings, (97, 103)).to_dicts() == [drawn(own, 97, 103) for own in rings]


@pytest.mark.parametrize("rows", [[0, 0.4, 1, 2.7, 3, 9], [-5, 20], np.arange(-20, 400.0)])
def test_rings_with_many_crossings(rows):
    rng = np.random.default_rng(0)
    rings = np.stack([rng.uniform(-900, 9000, (4, 80)), rng.choice(rows, (4, 80))], 2)
    rings = rings.reshape(4, 1, -1).tolist()
    for size in ((3, 8000), (300, 8000)):
        assert Masks.from_coco(rings, size).to_dicts() == [drawn(own, *size) for own in rings]


@settings(max_examples=200)
@given(st.lists(COORDINATES, min_size=4, max_size=4), SIDES, SIDES)
def test_any_box(box, height, width):
    wanted = drawn(np.array([box], float), height, width)
    assert Masks.from_boxes([box], (height, width)).to_dicts() == [wanted]


def test_boxes_stay_on_their_device(device):
    boxes = torch.tensor([[0, 1, 2, 1], [0, 0, 9, 9]], device=device)
    masks = Masks.from_boxes(boxes, torch.tensor([[2, 3], [4, 1]]))
    assert (masks.device, masks.sizes, coco.area(masks).tolist()) == (
        device,
        [(2, 3), (4, 1)],
        [2, 4],
    )


def test_any_mix_of_segmentations(device):
    square = [1, 1, 3, 1, 3, 3, 1, 3]
    points = np.reshape(square, (4, 2))
    left, right = ({"size": [4, 4], "counts": counts} for counts in ([5, 2, 9], [9, 2, 5]))
    forms = [
        *([square], (tuple(square),), [np.array(square, np.float32)], np.array([square])),
        *([[0, 0, 4, 4], square, [], [1, 2]], [torch.tensor(square)]),
        *(points, [points], points.tolist(), [points.tolist()], list(points), points[None]),
        *(points[:, None], (points[:, None], points[:1, None]), [torch.from_numpy(points)]),
        *([left, right], [[0, 0], right, [1, 1, 2, 1, 2, 3, 1, 3]], [[0, 0, 4, 4], left, right]),
        *({"size": [4, 4], "counts": counts} for counts in ([5, 2, 2, 2, 5], "52203", b"52203")),
    ]
    masks = Masks.from_coco(iter([*forms, None, [], [[]]]), np.array([4.0, 4.0]), device)
    assert masks.device == device
    assert [own["counts"] for own in masks.to_dicts()] == ["52203"] * len(forms) + ["`0"] * 3


def test_no_masks_keep_their_size():
    for make in (Masks.from_coco, Masks.from_boxes, Masks.from_pairs):
        assert make([], (3, 4)).to_dense().shape == (0, 3, 4)
        assert len(make([], [])) == 0
    assert Masks.from_pairs([], (3, 4), "C").to_dense().shape == (0, 3, 4)


def test_far_points_cost_nothing():
    masks = Masks.from_coco([[[-4e8, -4e8, 4e8, 4e8, -4e8, 4e8]]] * 1000, (4, 4))
    assert coco.area(masks).tolist() == [10] * 1000


def check_polygons(dense):
    masks = Masks.from_dense(dense)
    polygons = json.loads(json.dumps(masks.to_polygons()))
    assert_masks(Masks.from_coco(polygons, dense.shape[1:]), dense)
    assert sum(map(len, polygons)) == len(masks.components(4)[0])
    for rings, wanted in zip(polygons, masks.to_dicts(), strict=True):
        assert not rings or drawn(rings, *dense.shape[1:]) == wanted
        for points in (np.reshape(ring, (-1, 2)) for ring in rings):
            assert ((points != np.roll(points, 1, 0)).sum(1) == 1).all()  # Along one border each.


@settings(max_examples=200)
@given(small_masks(most=12))
def test_polygons_draw_back(dense):
    check_polygons(dense)


def test_polygons_of_assorted_masks():
    check_polygons(assorted(40, 50))
    assert Masks.from_boxes([[1, 2, 30, 4]], (9, 40)).to_polygons() == [
        [[31, 2, 31, 6, 1, 6, 1, 2]]
    ]


@pytest.mark.parametrize("order", ["F", "C"])
@given(small_masks())
def test_pairs(device, order, dense):
    texts = []
    for mask in dense.numpy():
        edges = np.flatnonzero(np.diff(mask.ravel(order), prepend=False, append=False)) + 1
        edges[1::2] -= edges[::2]
        texts.append(" ".join(map(str, edges)))
    masks = Masks.from_dense(dense.to(device))
    assert masks.to_pairs(order) == texts
    assert_masks(Masks.from_pairs(texts, dense.shape[1:], order), dense)
    assert [own["counts"] for own in masks.to_dicts(False)] == [counts_of(own) for own in dense]


@pytest.mark.parametrize(
    "text",
    [
        *("  5 2   8 2 \r\n", "5\t2\n8\t2", "\ufeff5 2\u00a08 2", b"5 2 8 2", np.str_("5 2 8 2")),
        *("8 2 5 2", "5 1 6 1 8 2", "05 2 3 0 8 2"),
    ],
)
def test_text_as_people_save_it(text):
    assert Masks.from_pairs([text], (3, 4)).to_pairs() == ["5 2 8 2"]
    assert Masks.from_pairs(text, (3, 4)).to_pairs() == ["5 2 8 2"]


@given(small_masks(), st.sampled_from("FC"))
def test_relative_pairs(device, dense, order):
    # The counts are the gaps and the lengths in turn, but for a last gap.
    counts = [counts_of(mask if order == "F" else mask.T) for mask in dense]
    texts = [" ".join(map(str, each[: len(each) // 2 * 2])) for each in counts]
    assert Masks.from_dense(dense.to(device)).to_pairs(order, relative=True) == texts
    assert_masks(Masks.from_pairs(texts, dense.shape[1:], order, relative=True), dense)


def test_relative_pairs_that_touch_or_pass_the_end():
    assert Masks.from_pairs("0 2 0 1 2 0 1 6", (3, 4), relative=True).to_pairs() == ["1 3 7 6"]
    with pytest.raises(ValueError, match="the pair '5 2' passes the end of the 12 pixels"):
        Masks.from_pairs("4 2 5 2", (3, 4), relative=True)
    with pytest.raises(ValueError, match=r"overlap.*pass relative=True"):
        Masks.from_pairs("2 3 1 3", (3, 4))


@pytest.mark.parametrize("relative", [False, True])
def test_minus_one_is_an_empty_mask(relative):
    cells = ["-1", " -1\r\n", b"-1", -1, np.int64(-1), -1.0]
    assert Masks.from_pairs(cells, (3, 4), relative=relative).to_pairs() == [""] * 6
    for text in ("-1 2", "-12", "1 2 -1"):
        with pytest.raises(ValueError, match="must hold whole numbers"):
            Masks.from_pairs(text, (3, 4), relative=relative)


def test_tables():
    pd = pytest.importorskip("pandas")
    text = "cell,width,height,x\n5 2,4,3,1\n,2,5,0\n"
    for table in (pd.read_csv(io.StringIO(text)), pd.read_csv(io.StringIO(text)).convert_dtypes()):
        table.index = [7, 3]
        sizes = table[["height", "width"]]
        pairs = pd.Series([(3, 4), (5, 2)])
        for size in (sizes, sizes.astype(float), table[["width", "height"]], pairs):
            masks = Masks.from_pairs(table["cell"], size)
            assert (masks.to_pairs(), masks.sizes) == (["5 2", ""], [(3, 4), (5, 2)])
        for row in (sizes.iloc[0], table.iloc[0][["width", "height"]]):
            assert Masks.from_pairs(table["cell"], row).sizes == [(3, 4)] * 2
        assert masks[table["x"] == 0].sizes == [(5, 2)]
        boxes = Masks.from_boxes(table[["x", "x", "width", "height"]], sizes)
        assert coco.area(boxes).tolist() == [6, 10]
    assert Masks.from_pairs(pd.NA, (3, 4)).to_pairs() == [""]
    assert Masks.from_coco([pd.NA, np.nan], (3, 4)).to_pairs() == ["", ""]


def test_empty_cells():
    cells = ["", " \r\n", None, float("nan"), np.float32("nan")]
    for texts in (cells, np.array(cells, object)):
        assert Masks.from_pairs(texts, [(2, n) for n in range(5)], "C").to_pairs() == [""] * 5


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("0 2", ValueError, "starts count from 1, but pair 0 starts at 0"),
        ("5 2 6 1", ValueError, "start at 5 and 6 overlap"),
        ("11 3", ValueError, "'11 3' passes the end of the 12 pixels"),
        ("5 2 8", ValueError, "a length for each start, but has 3 numbers"),
        ("5 -2", ValueError, "number 1 is '-2'"),
        ("5, 2", ValueError, "number 0 is '5,'"),
        ("5 2.0", ValueError, r"number 1 is '2\.0'"),
        ("1 " + "9" * 30, ValueError, "number 1 is '999"),
        ("1 \udc80", ValueError, r"number 1 is '\?"),
        (5.0, TypeError, "expected text, None or NaN, but got 5.0"),
    ],
)
def test_bad_text(text, error, message):
    with pytest.raises(error, match=f"^mask 1 of texts: .*{message}"):
        Masks.from_pairs(["", text], (3, 4))


@pytest.mark.parametrize(
    ("segmentation", "error", "message"),
    [
        ([[0, 0, 1, 1, 2]], ValueError, "an x and a y for each point, but has 5 numbers"),
        ([[0, 0, 1], [1, 2, 2]], ValueError, "but has 3 numbers"),
        ([[0, 0, 1, 1, 2, float("nan")]], ValueError, "but got nan"),
        ([[0, 0, 1, 1, 2, 1e300]], ValueError, r"from -4e8 to 4e8, but got 1e\+300"),
        ([[0, 0, 1, 1, 2, 10**400]], ValueError, "too large"),
        ([0, 0, 1, 1, 2, 0], ValueError, "Put a single ring in a list"),
        ([[[0, 0], [1, 1, 2], [2]]], ValueError, "a point of a ring must have an x and a y"),
        ([[[0, 0], 1, 1, 2, 0]], TypeError, "a point of a ring must be a list"),
        ([[2, 5, 30, 20]], ValueError, "three points or more.* use Masks.from_boxes"),
        ([[0, 0], [2, 2]], ValueError, "three points or more, but its longest has 2"),
        ([[[0, 0]], [[2, 0]], [[2, 2]]], ValueError, "three points or more"),
        ([{"size": [4, 3], "counts": [12]}], ValueError, r"must be \[3, 4\]"),
        ([["0", "0"]], TypeError, "a flat list of numbers, but has '0'"),
        ("52203", TypeError, "but got str"),
        ({"size": [4, 3], "counts": [12]}, ValueError, r"must be \[3, 4\], but is \[4, 3\]"),
        ({"size": [3, 4], "counts": [11]}, ValueError, "must sum to the 12"),
    ],
)
def test_bad_segmentations(segmentation, error, message):
    with pytest.raises(error, match=f"^mask 1 of segmentations: .*{message}"):
        Masks.from_coco([None, segmentation], (3, 4))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: Masks.from_coco({"size": [1, 1], "counts": [1]}, (1, 1)),
            TypeError,
            "must be a list",
        ),
        (
            lambda: Masks.from_coco([None], [(1, 1)] * 2),
            ValueError,
            "each of the 1 masks, but has 2",
        ),
        (lambda: Masks.from_coco([None] * 2, [(1, 1), (1, -1)]), ValueError, "size of mask 1"),
        (lambda: Masks.from_coco([None], (1.5, 1)), TypeError, "must be an integer"),
        (
            lambda: Masks.from_boxes([[0, 0, 1, 1], [0, 0, 1, np.inf]], (2, 2)),
            ValueError,
            "mask 1 of boxes",
        ),
        (lambda: Masks.from_boxes(torch.ones(2, 5), (2, 2)), ValueError, r"shape \(N, 4\)"),
        (lambda: Masks.from_pairs([""], (2, 2), "A"), ValueError, "order must be"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
