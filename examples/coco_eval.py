"""Loads COCO ground truth, augments it, makes training targets, pastes predictions and scores them.

No dense mask of the image's size is made. Without an annotation file it writes a small one itself,
so nothing is downloaded. Needs torchvision and tqdm.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2
from torchvision.utils import save_image
from tqdm import tqdm

from rle.coco import MaskAP, Masks

Record = dict[str, Any]

AUGMENT = v2.Compose(
    [
        v2.RandomHorizontalFlip(),
        v2.RandomRotation(15),
        v2.RandomResizedCrop((320, 320), scale=(0.5, 1)),
        v2.ToImage(),
    ]
)


def write_flowers(path: Path, images: int = 64) -> Path:
    """A COCO file of flowers, whose category is their number of petals."""
    angles, annotations = torch.arange(60) * torch.pi / 30, []
    for index in range(4 * images):
        petals = 3 + index % 3
        radii = (15 + 80 * torch.rand(()) ** 2) * (1 + 0.3 * torch.sin(petals * angles))
        ring = torch.tensor([640, 480]) * torch.rand(2) + torch.view_as_real(
            torch.polar(radii, angles)
        )
        where = {"id": index + 1, "image_id": index // 4, "category_id": petals}
        annotations.append({**where, "segmentation": [ring.flatten().tolist()]})
    dataset = {
        "images": [{"id": index, "height": 480, "width": 640} for index in range(images)],
        "categories": [{"id": petals, "name": f"{petals} petals"} for petals in (3, 4, 5)],
        "annotations": annotations,
    }
    path.write_text(json.dumps(dataset))
    return path


class Coco(Dataset[tuple[Tensor, Record]]):
    def __init__(self, path: Path, folder: Path | None) -> None:
        dataset = json.loads(path.read_bytes())
        self.folder, self.images, self.objects = folder, dataset["images"], defaultdict(list)
        for annotation in dataset["annotations"]:
            self.objects[annotation["image_id"]].append(annotation)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, Record]:
        about = self.images[index]
        objects, size = self.objects[about["id"]], (about["height"], about["width"])
        if self.folder is None:
            image = Image.new("RGB", size[::-1], "gray")
        else:
            image = Image.open(self.folder / about["file_name"]).convert("RGB")
        masks = Masks.from_coco([each["segmentation"] for each in objects], size)
        image, masks = AUGMENT(image, masks)
        target = {
            "masks": masks,
            "labels": torch.tensor([each["category_id"] for each in objects]),
            "iscrowd": torch.tensor([each.get("iscrowd", 0) for each in objects]),
        }
        visible = masks.area() > 0
        return image, {key: value[visible] for key, value in target.items()}


def predict(target: Record) -> Record:
    """Stands in for Mask R-CNN, with a mask head that gives back its training targets and noise."""
    truth = target["masks"]
    boxes = truth.bbox("xyxy").float()
    errors = 0.08 * torch.randn_like(boxes).clamp(-3, 3)
    proposals = boxes + errors * (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)
    mask_targets = truth.roi_align(proposals, 28)
    probabilities = (8 * mask_targets - 4 + 2 * torch.randn_like(mask_targets)).sigmoid()
    masks = Masks.from_rois(probabilities, proposals, truth.shape[1:])
    return {"masks": masks, "scores": 1 - errors.norm(dim=1), "labels": target["labels"]}


def painted(image: Tensor, masks: Masks) -> Tensor:
    colors = torch.rand(3, len(masks) + 1, generator=torch.Generator().manual_seed(1))
    owners = masks.to_labels().cpu()
    return torch.where(owners > 0, 0.7 * colors[:, owners] + 0.3 * image / 255, image / 255)


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("annotations", nargs="?", type=Path, help="a COCO file of instances")
    options.add_argument("--images", type=Path, help="the folder of its images; grey by default")
    options.add_argument("--out", type=Path, default=Path("results"), help="folder for the files")
    options.add_argument("--workers", type=int, default=2)
    options.add_argument("--device", default="cpu")
    chosen = options.parse_args()
    torch.manual_seed(0)
    chosen.out.mkdir(parents=True, exist_ok=True)
    dataset = Coco(chosen.annotations or write_flowers(chosen.out / "flowers.json"), chosen.images)

    metric, picture = MaskAP(), chosen.out / "masks.png"
    loader = DataLoader(dataset, batch_size=4, num_workers=chosen.workers, collate_fn=list)
    for step, batch in enumerate(tqdm(loader, "Scoring", unit="batch")):
        targets = [{k: v.to(chosen.device) for k, v in target.items()} for _, target in batch]
        predictions = [predict(target) for target in targets]
        metric.update(predictions, targets)
        if step == 0:
            shown = zip(batch * 2, targets + predictions, strict=True)
            tiles = [painted(image, record["masks"]) for (image, _), record in shown]
            save_image(tiles, picture, nrow=len(batch))

    for name, score in metric.compute().items():
        if score.dim() == 0:
            print(f"{name:<11} {score:.3f}")
    print(f"{picture} shows the ground truth above the predictions.")


if __name__ == "__main__":
    main()
