"""A saved model's input from one image: what `preprocess` gives, by shorter ways."""

import numpy as np
from torch import Tensor

from widthtune.data.pictures import rgb_pixels
from widthtune.data.preprocess import Preprocess


def as_input(preprocess: Preprocess, pixels: np.ndarray) -> Tensor:
    """From the bytes of a decoded image."""
    return preprocess.normalise(preprocess.resize(np.array(pixels[None])))[0]


def read_input(preprocess: Preprocess, file: str) -> Tensor:
    """Raises Unreadable or WidthtuneError."""
    if preprocess.value_range or len(preprocess.mean) != 3:
        return preprocess(file)
    return as_input(preprocess, rgb_pixels(file, preprocess.stored_side, preprocess.fit))
