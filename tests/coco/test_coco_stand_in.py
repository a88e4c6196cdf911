"""rle.coco.mask gives what pycocotools.mask gives, down to types and layouts."""

import contextlib
import io
import pickle

import numpy as np
import pytest
from coco_oracle import assorted, counts_of, small_masks
from hypothesis import given

from rle.coco import mask as ours

peer = pytest.importorskip("pycocotools.mask")
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # From pycocotools.

RINGS = [[1, 1, 7.5, 2, 4, 9], [0, 0, 3, 3], [-5, 2, 30, 2, 30, 4, 2, 8.2]]
BOXES = np.array([[0, 0, 2, 2], [0.5, 1, 3.3, 7], [9, 9, 1, 1], [1, 1, 0, 0]])


def columns(dense):
    return np.asfortranarray(dense.numpy().transpose(1, 2, 0).astype(np.uint8))


def same(name, *arguments):
    found, wanted = (getattr(module, name)(*arguments) for module in (ours, peer))
    assert type(found) is type(wanted)
    if isinstance(wanted, (np.ndarray, np.generic)):
        np.testing.assert_array_equal(found, wanted, strict=True)
        assert (found.flags.f_contiguous, found.flags.c_contiguous) == (
            wanted.flags.f_contiguous,
            wanted.flags.c_contiguous,
        )
    else:
        assert found == wanted
    return found


def check(dense):
    array = columns(dense)
    rles = same("encode", array)
    same("encode", array[..., 0])
    for name in ("decode", "area", "toBbox"):
        same(name, rles)
        same(name, rles[-1])
    for count in range(len(rles) + 1):
        same("merge", rles[:count])
        same("merge", rles[count:], 1)
    same("iou", rles, rles[1:], [index % 2 for index in range(len(rles) - 1)])


@given(small_masks())
def test_any_masks(dense):
    check(dense)


@pytest.mark.parametrize("size", [(1, 200), (64, 64), (131, 77)])
def test_assorted_masks(size):
    check(assorted(*size))


def test_empty_lists():
    for name in ("area", "toBbox", "merge"):
        same(name, [])
    same("encode", np.zeros((2, 3, 0), np.uint8, "F"))
    same("iou", [], BOXES, [0] * 4)
    same("iou", BOXES.tolist(), [], [])
    assert (ours.frPyObjects([], 2, 2), ours.decode([]).size) == ([], 0)


def test_boxes():
    same("iou", BOXES, BOXES[:3].tolist(), [0, 1, 0])
    same("iou", BOXES.astype(int), list(BOXES), np.array([True, False, False, True]))
    rles = same("frPyObjects", BOXES, 8, 9)
    assert ours.frPyObjects(BOXES[1], 8, 9) == rles[1]


def test_rings_of_points_and_slivers():
    (ring,), points = peer.frPyObjects(RINGS[:1], 10, 12), np.reshape(RINGS[0], (3, 2))
    for form in (points, points.tolist(), [points], [points[:, None]], np.array(RINGS[:1])):
        assert ours.frPyObjects(form, 10, 12) == [ring]
    assert ours.merge(ours.frPyObjects([RINGS[1], RINGS[0]], 10, 12)) == ring


def test_polygons_and_counts():
    assert same("frPyObjects", RINGS, 10, 12)[0] == ours.frPyObjects(RINGS[0], np.int64(10), 12.0)
    counts = {"size": [3, 4], "counts": [4, 2, 1, 2, 3]}
    same("frPyObjects", counts, 3, 4)
    same("frPyObjects", [counts, counts], 9, 9)


def test_other_arrays_are_converted():
    array = columns(assorted(5, 7))
    for other in (
        array * 255,
        array > 0,
        np.ascontiguousarray(array),
        array * 255.0,
        array.tolist(),
    ):
        assert ours.encode(other) == peer.encode(array)


def test_functions_pickle():
    assert pickle.loads(pickle.dumps(ours.toBbox)) is ours.toBbox


SMALL, LARGE = ({"size": [size, size], "counts": [0, size * size]} for size in (2, 3))


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("encode", [np.ones(3, np.uint8)], ValueError, "but has 1 dims"),
        ("encode", [np.ones((2, 2), complex)], TypeError, "real numbers"),
        ("decode", [[SMALL, LARGE]], ValueError, "mask 1 of rleObjs: all masks must have one size"),
        ("merge", [[SMALL, LARGE]], ValueError, "mask 1 of rleObjs"),
        ("area", [{"size": [2, 2], "counts": "9"}], ValueError, "must sum to the 4"),
        ("toBbox", [5], TypeError, "not iterable"),
        ("iou", [[SMALL], [SMALL, LARGE], [0, 0]], ValueError, "mask 1 of gt"),
        ("iou", [[SMALL], [SMALL], []], ValueError, "a flag for each of the 1"),
        ("iou", [[SMALL], BOXES, [0] * 4], TypeError, "both be RLE dicts, or both boxes"),
        ("iou", [SMALL, [SMALL], [0]], TypeError, "but got a dict"),
        ("iou", [[[0, 0, 1]], BOXES, [0] * 4], ValueError, "4 numbers, but has 3"),
        *(
            ("frPyObjects", [box, 40, 50], ValueError, "three points or more.* a NumPy array")
            for box in ([[2, 5, 30, 20]], [2, 5, 30, 20], list(BOXES))
        ),
        *(
            ("encode", [np.array([[0, 1, pixel]])], ValueError, "needs a threshold")
            for pixel in (0.5, 1.5, -1.0, np.nan, -np.inf)
        ),
        ("frPyObjects", [[[0, 0, 1, 1, 2]], 5, 5], ValueError, "an x and a y"),
        ("frPyObjects", [RINGS, -1, 5], ValueError, "must not be negative"),
    ],
)
def test_refusals(name, arguments, error, message):
    with pytest.raises(error, match=message):
        getattr(ours, name)(*arguments)


def evaluated(kind):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    rng = np.random.default_rng(0)
    annotations, results = [], []
    for index in range(60):
        angles = np.linspace(0, 2 * np.pi, 9)[:-1]
        radii = rng.uniform(0.6, 1, 8) * rng.choice([12, 35, 90])
        points = rng.uniform(40, 200, 2) + radii[:, None] * np.stack(
            [np.cos(angles), np.sin(angles)], 1
        )
        truth, guess = (
            peer.frPyObjects([own.ravel().tolist()], 240, 260)[0]
            for own in (points, points + rng.normal(0, 2, (8, 2)))
        )
        shared = {"image_id": index % 6, "category_id": index % 2}
        crowd = index % 10 == 0
        counts = {"size": [240, 260], "counts": counts_of(peer.decode(truth))}
        annotations.append(
            {
                **shared,
                "id": index + 1,
                "iscrowd": int(crowd),
                "segmentation": counts if crowd else [points.ravel().tolist()],
                "area": float(peer.area(truth)),
                "bbox": peer.toBbox(truth).tolist(),
            }
        )
        results.append({**shared, "segmentation": guess, "score": rng.random()})
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {
            "info": {},
            "images": [{"id": index, "height": 240, "width": 260} for index in range(6)],
            "categories": [{"id": 0}, {"id": 1}],
            "annotations": annotations,
        }
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(results), kind)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats.tolist()


@pytest.mark.parametrize("kind", ["segm", "bbox"])
def test_cocoeval_gives_the_same_twelve_numbers(monkeypatch, kind):
    wanted = evaluated(kind)
    assert all(0 < number <= 1 for number in wanted)
    for module in ("coco", "cocoeval"):
        monkeypatch.setattr(f"pycocotools.{module}.maskUtils", ours)
    assert evaluated(kind) == wanted
