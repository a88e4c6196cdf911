"""Draws masks.png beside this file: `python docs/images/masks.py`. Needs matplotlib."""

from pathlib import Path

import torch
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

import rle

ORANGE = "#d9731a"


def draw_format(axes: Axes) -> None:
    counts = [5, 2, 1, 5, 1, 2, 4]
    mask = rle.coco.decode({"size": [4, 5], "counts": counts})
    axes.pcolormesh(mask, cmap="Blues", vmin=-0.1, vmax=1.5, edgecolors="white")
    for place in range(mask.numel()):
        column, row = divmod(place, len(mask))
        color = "white" if mask[row, column] else "black"
        axes.text(column + 0.5, row + 0.5, str(place), ha="center", va="center", color=color)
    axes.invert_yaxis()
    axes.set_title(f'{counts} is "{rle.coco.encode(mask)["counts"]}"')


def draw_suppression(before: Axes, after: Axes) -> None:
    discs = [
        (60, 70, 42),
        (70, 62, 38),
        (52, 80, 36),
        (150, 105, 33),
        (143, 112, 30),
        (150, 35, 20),
    ]
    x, y, radius = torch.tensor(discs).T[:, :, None, None]
    logits = radius**2 - (torch.arange(200) - x) ** 2 - (torch.arange(160)[:, None] - y) ** 2
    masks = rle.coco.Masks.from_dense(logits, threshold=0)
    kept = masks[rle.coco.nms(masks, rle.coco.area(masks), iou_threshold=0.5)]
    for axes, shown in ((before, masks), (after, kept)):
        axes.imshow(shown.to_dense().sum(0), cmap="Blues", vmin=-0.3, vmax=4.5)
    for left, top, width, height in rle.coco.bbox(kept).tolist():
        after.add_patch(Rectangle((left - 0.5, top - 0.5), width, height, fill=False, color=ORANGE))
    before.set_title(f"{len(masks)} masks")
    after.set_title(f"{len(kept)} after nms, with bbox")


def main() -> None:
    pyplot.rcParams["axes.titlesize"] = 10
    figure, panels = pyplot.subplots(1, 3, figsize=(8.4, 2.5), layout="constrained")
    draw_format(panels[0])
    draw_suppression(panels[1], panels[2])
    for axes in panels:
        axes.set_aspect("equal")
        axes.set_axis_off()
    figure.savefig(Path(__file__).with_suffix(".png"), dpi=100, metadata={"Software": None})


if __name__ == "__main__":
    main()
