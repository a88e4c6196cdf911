import json
from pathlib import Path

import pytest
from samples import run_python

from rle import coco

EXAMPLE = Path(__file__).parents[2] / "examples/coco_eval.py"


def test_cocoeval_scores_the_results_file(tmp_path):
    pytest.importorskip("pycocotools")
    finished = run_python(EXAMPLE, "--out", tmp_path)
    assert finished.returncode == 0, finished.stderr
    # The guesses are a few pixels off, so masks that were read wrongly would score near 0.
    assert 0.5 < float(finished.stdout.split("Mask AP:")[1]) < 1

    results = json.loads((tmp_path / "discs_results.json").read_text())
    for image_id in range(8):
        masks = [found["segmentation"] for found in results if found["image_id"] == image_id]
        assert coco.iou(masks, masks).sum() > 0
        assert coco.iou(masks, masks).triu(1).max() <= 0.5
