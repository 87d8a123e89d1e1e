"""From an image to a model's input, the same in training and afterwards."""

import os
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from widthtune.data.bands import channels_last
from widthtune.data.pictures import Unreadable, decode
from widthtune.data.ranges import BYTES, UNIT, ValueRange
from widthtune.errors import WidthtuneError
from widthtune.settings import Fit
from widthtune.shapes import Size, compact, height_width


@dataclass(frozen=True)
class Preprocess:
    """How a model's input is made. Call it on a path or an image to get a C × H × W tensor."""

    resolution: Size  # a whole number for a square
    stored_side: Size  # what an image is decoded to, before it is resized
    fit: Fit
    mean: tuple[float, ...]
    std: tuple[float, ...]
    channels: int
    value_range: ValueRange | None = None  # if the training images were not ordinary bytes
    interpolation: str = "bilinear"  # or bicubic, from the stored size to the input's

    def __post_init__(self) -> None:
        for name in ("resolution", "stored_side"):
            object.__setattr__(self, name, compact(getattr(self, name)))

    @property
    def input(self) -> tuple[int, int]:
        """Height and width."""
        return height_width(self.resolution)

    def __call__(self, image: Image.Image | str | os.PathLike[str] | np.ndarray | Tensor) -> Tensor:
        name = image if isinstance(image, str | os.PathLike) else "The image"
        value_range = self.value_range
        if isinstance(image, np.ndarray | Tensor):
            image = channels_last(image)
            value_range = value_range or _usual_range(image)
        try:
            pixels = decode(image, self.stored_side, self.fit, value_range).pixels
        except Unreadable as error:
            raise WidthtuneError(
                f"{name} can't be read: {error}. Give an image like those that were trained on."
            ) from error
        if pixels.shape[2] != len(self.mean):
            raise WidthtuneError(
                f"{name} has {pixels.shape[2]} channels. Give one with {len(self.mean)}, like "
                "those that were trained on."
            )
        return self.normalise(self.resize(np.array(pixels[None])))[0]

    def resize(self, pixels: np.ndarray) -> Tensor:
        """From N × H × W × C bytes to N × C × H × W bytes, still channels-last in memory."""
        batch = torch.from_numpy(pixels).permute(0, 3, 1, 2)
        if batch.shape[2:] == self.input:
            return batch
        return functional.interpolate(batch, self.input, mode=self.interpolation, antialias=True)

    def normalise(self, batch: Tensor) -> Tensor:
        width = self.input[1]
        # Whole rows at a time: broadcasting over three interleaved channels does not vectorise.
        mean, std = (
            torch.tensor(values, device=batch.device).repeat(width) * 255
            for values in (self.mean, self.std)
        )
        rows = batch.permute(0, 2, 3, 1).flatten(2).float().sub_(mean).div_(std)
        batch = rows.unflatten(2, (width, -1)).permute(0, 3, 1, 2)
        return batch.mean(1, keepdim=True) if self.channels == 1 else batch


def _usual_range(values: np.ndarray) -> ValueRange:
    for usual in (UNIT, BYTES):
        if values.min() >= 0 and values.max() <= usual.high[0]:
            return usual
    raise WidthtuneError(
        f"The image's values run from {values.min():g} to {values.max():g}, and the model has no "
        "range saved for such values. Give bytes, or numbers from 0 to 1."
    )
