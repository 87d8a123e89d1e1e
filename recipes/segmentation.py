"""python recipes/segmentation.py CAMVID [unet|lraspp] [STEPS]

Size a segmentation model with your own training: a U-Net, or one of torchvision's. The folder has
train/ and val/, each with images/ and masks/ of the same names. A mask holds class numbers.
"""

import sys
from functools import cache
from pathlib import Path

import torch
import torchvision
from PIL import Image
from torch import nn
from torch.nn import functional
from torchvision.transforms.functional import pil_to_tensor

import widthtune

CLASSES, UNLABELLED = 11, 11


def block(inputs, outputs):
    layers = []
    for channels in (inputs, outputs):
        layers += [
            nn.Conv2d(channels, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
        ]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self, num_classes=CLASSES):
        super().__init__()
        self.down = nn.ModuleList([block(3, 32), block(32, 64), block(64, 128)])
        self.up = nn.ModuleList([block(128 + 64, 64), block(64 + 32, 32)])
        self.head = nn.Conv2d(32, num_classes, 1)

    def forward(self, x):
        skips = [x := self.down[0](x)]
        for down in self.down[1:]:
            skips.append(x := down(functional.max_pool2d(x, 2)))
        for up, skip in zip(self.up, skips[-2::-1], strict=True):
            x = up(torch.cat([functional.interpolate(x, skip.shape[2:]), skip], 1))
        return self.head(x)


def lraspp(num_classes=CLASSES):
    build = torchvision.models.segmentation.lraspp_mobilenet_v3_large
    return build(weights_backbone=None, num_classes=num_classes)


@cache
def read(folder, size, mask_size):
    images, masks = [], []
    for path in sorted(Path(folder, "images").iterdir()):
        image = Image.open(path).convert("RGB").resize(size[::-1], Image.BILINEAR)
        mask = Image.open(next(Path(folder, "masks").glob(f"{path.stem}.*")))
        images.append(pil_to_tensor(image))
        masks.append(pil_to_tensor(mask.resize(mask_size[::-1], Image.NEAREST))[0])
    return torch.stack(images) / 64 - 2, torch.stack(masks).long().clamp(max=UNLABELLED)


def logits(model, images):
    output = model(images.contiguous(memory_format=torch.channels_last))
    return output["out"] if isinstance(output, dict) else output


def mean_iou(model, folder, size):
    """At one size for every input, so that resolutions can be compared."""
    counts = torch.zeros(CLASSES * CLASSES)
    images, masks = read(folder, size, (72, 96))
    with torch.no_grad():
        for batch, truth in zip(images.split(16), masks.split(16), strict=True):
            found = functional.interpolate(
                logits(model.eval(), batch), truth.shape[1:], mode="bilinear"
            )
            pairs = (truth * CLASSES + found.argmax(1))[truth != UNLABELLED]
            counts += pairs.bincount(minlength=CLASSES * CLASSES)
    table = counts.view(CLASSES, CLASSES)
    return (table.diag() / (table.sum(0) + table.sum(1) - table.diag())).nanmean().item()


def objective_for(root):
    def objective(model, input_shape, steps, seed):
        size = input_shape[1:]
        images, masks = read(Path(root, "train"), size, size)
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, steps)
        order = torch.Generator().manual_seed(seed)
        for rows in torch.randint(len(images), (steps, 8), generator=order):
            loss = functional.cross_entropy(
                logits(model, images[rows]), masks[rows], ignore_index=UNLABELLED
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        return mean_iou(model, Path(root, "val"), size)

    return objective


def main(root, name="unet", steps=150):
    result = widthtune.recommend(
        {"unet": UNet, "lraspp": lraspp}[name],
        objective=objective_for(root),
        widths=[0.25, 0.5, 1],
        resolutions=["24x32", "48x64"],
        steps=int(steps),
    )
    print(result)


if __name__ == "__main__":
    main(*sys.argv[1:])
