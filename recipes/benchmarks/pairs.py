"""The pairs of model and data that are swept, and the cells of each."""

from dataclasses import dataclass
from itertools import product

from widthtune.models.variant import Variant


@dataclass(frozen=True)
class Pair:
    model: str
    data: str
    classes: int
    side: int
    images: int  # that full training uses
    widths: tuple[float, ...] = (0.0625, 0.125, 0.25, 0.5)
    resolutions: tuple[int, ...] = (32, 64, 128)
    cuts: tuple[str, ...] = ()
    epochs: int | None = None
    shorts: str | None = None  # another pair, whose short runs are this one's too

    @property
    def cells(self):
        """Cuts are left out where they can hardly decide a score: at width 1/16 and at 32 px.

        A search is replayed on those of these cells that have been trained.
        """
        return [
            Variant(float(width), side, cut=cut)
            for cut, width, side in product((None, *self.cuts), self.widths, self.resolutions)
            if not cut or (width > 0.0625 and side > 32)
        ]


WIDE, STAGES = (0.125, 0.25, 0.5, 1), ("layer3", "layer2")
LOW = (32, 64, 96)
PAIRS = {
    "resnet18/imagenette": Pair("resnet18", "imagenette", 10, 160, 9469, WIDE, cuts=STAGES),
    "resnet18/trashnet": Pair(
        "resnet18", "$WIDTHTUNE_DATA/trashnet", 6, 384, 2022, resolutions=LOW, cuts=STAGES
    ),
    "resnet18/caltech101": Pair(
        "resnet18", "$WIDTHTUNE_DATA/caltech101", 99, 128, 6250, WIDE, (32, 64), STAGES
    ),
    "mobilenetv1/fashion": Pair(
        "mobilenetv1_100", "fashion-mnist", 10, 28, 10_000,
        resolutions=LOW, cuts=("blocks.3", "blocks.2"),
    ),
    "vit/imagenette": Pair(
        "vit_tiny_patch16_224", "imagenette", 10, 160, 9469,
        (0.125, 0.25), (32, 64), ("blocks.5", "blocks.2"),
    ),
    "resnet18/cifar10": Pair("resnet18", "cifar10", 10, 32, 10_000),
    "darknet17/fashion": Pair(
        "darknet17", "fashion-mnist", 10, 28, 10_000, (0.0625, 0.125, 0.25, 0.375), (32, 48, 64)
    ),
    "resnet18/cifar10, all images": Pair(
        "resnet18", "cifar10", 10, 32, 50_000, WIDE, (32,), shorts="resnet18/cifar10"
    ),
    "resnet18/imagenette, 60 epochs": Pair(
        "resnet18", "imagenette", 10, 160, 9469, WIDE, (32,), epochs=60,
        shorts="resnet18/imagenette",
    ),
}  # fmt: skip
