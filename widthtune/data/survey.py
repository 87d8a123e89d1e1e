"""The images' usual size and shape, from a few headers, and the input that suits them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import median_high, mode

import numpy as np

from widthtune.data.pictures import Unreadable, original_shape
from widthtune.data.source import Item
from widthtune.shapes import Size, aspect_of, compact, height_width

# A rectangle must keep this many times as much of a typical image: so 16:9 has one, and 3:2 not.
LEAST_GAIN = 1.6
MOST_TURNED = 0.1  # the share of portraits among landscapes, or the reverse


@dataclass(frozen=True)
class Survey:
    side: int  # the usual short side
    shape: tuple[int, int]  # the usual height and width
    channels: int
    aspect: float  # width over height, of the input that suits them; 1 for a square

    @classmethod
    def of_size(cls, size: Size, channels: int = 3) -> Survey:
        """For images that all have one size."""
        shape = height_width(size)
        return cls(min(shape), shape, channels, default_aspect(np.array([aspect_of(size)])))

    def held(self, aspect: float) -> float:
        """How many pixels the images hold for an input of this shape, as a square's side."""
        if aspect == 1:
            return self.side
        return min(self.shape[0] * aspect**0.5, self.shape[1] / aspect**0.5)

    def stored_size(self, resolution: Size) -> Size:
        """To decode at: `resolution`, or less if the images hold less."""
        height, width = height_width(resolution)
        if height == width:
            return min(height, self.side)
        scale = min(1, max(self.shape[0] / height, self.shape[1] / width))
        return compact((max(1, round(height * scale)), max(1, round(width * scale))))


def survey_items(items: Sequence[Item], bands: bool = True) -> Survey:
    shapes = []
    for item in items[:: max(1, len(items) // 100)]:
        with suppress(Unreadable):
            shapes.append(original_shape(item.load(), bands))
    heights, widths, channels = zip(*shapes or [(32, 32, 3)], strict=True)
    return Survey(
        median_high(map(min, heights, widths, strict=True)),
        (median_high(heights), median_high(widths)),
        mode(3 if count == 1 else count for count in channels),
        default_aspect(np.divide(widths, heights)),
    )


def default_aspect(aspects: np.ndarray) -> float:
    """Width over height for the input, given each image's: 1 unless a square crop drops much."""
    usual = float(np.quantile(aspects, 0.5, method="nearest"))
    # In logarithms, a crop loses the distance between its shape and the image's.
    logs = np.log(aspects)
    gain = np.abs(logs).mean() - np.abs(logs - np.log(usual)).mean()
    turned = np.mean(logs * np.log(usual) < 0)
    return usual if gain >= np.log(LEAST_GAIN) and turned <= MOST_TURNED else 1.0
