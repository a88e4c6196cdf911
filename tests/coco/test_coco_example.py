import json
from pathlib import Path

import numpy as np
import pytest
from coco_scenes import COCO_NAMES, scenes
from samples import run_python

ROOT = Path(__file__).parents[2]
Image = pytest.importorskip("PIL.Image")
pytest.importorskip("tqdm")
pytest.importorskip("vision")

# tests/support/vision.py lets torchvision load beside any build of torch.
LAUNCH = f"""
import runpy, sys
sys.path.append({str(ROOT / "tests/support")!r})
import vision
runpy.run_path({str(ROOT / "examples/coco_eval.py")!r}, run_name="__main__")
"""


def run_example(folder, *arguments):
    """Returns the scores, and the two rows of the picture."""
    finished = run_python("-c", LAUNCH, "--out", folder, *arguments)
    assert finished.returncode == 0, finished.stderr
    assert "Scoring: 100%" in finished.stderr
    scores = {
        name: float(score) for name, score in map(str.split, finished.stdout.splitlines()[:-1])
    }
    assert list(scores) == COCO_NAMES
    with Image.open(folder / "masks.png") as picture:
        pixels = np.asarray(picture).astype(int)
    return scores, pixels[2:322], pixels[324:644]


def test_it_makes_and_scores_a_file_of_its_own(tmp_path):
    scores, truth, predicted = run_example(tmp_path)
    # The predictions are a few pixels off, so masks that were pasted wrongly would score near 0.
    assert scores["map_50"] > 0.95
    assert 0.6 < scores["map"] < 1
    colored = np.ptp(truth, axis=2) > 0
    assert 0 < (truth != predicted).any(2).sum() < colored.sum() / 2


def test_a_file_with_images_crowds_and_empty_images(tmp_path):
    truth, _ = scenes(1, images=9)
    assert len({each["image_id"] for each in truth["annotations"]}) < 9
    for image in truth["images"]:
        image["file_name"] = f"{image['id']}.png"
        Image.new("L", (image["width"], image["height"]), 255).save(tmp_path / image["file_name"])
    path = tmp_path / "truth.json"
    path.write_text(json.dumps(truth), "utf-8-sig")
    scores, shown, _ = run_example(tmp_path, path, "--images", tmp_path, "--workers", 0)
    assert scores["map_50"] > 0.8
    assert (shown == 255).all(2).any()
