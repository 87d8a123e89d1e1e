"""A saved model's input from one image: what `preprocess` gives, by shorter ways."""

import numpy as np
from torch import Tensor

from widthtune.data.pictures import _fitted, _is_turned, _open, _rgb, reading
from widthtune.data.preprocess import Preprocess
from widthtune.shapes import height_width


def as_input(preprocess: Preprocess, pixels: np.ndarray) -> Tensor:
    """From the bytes of a decoded image."""
    return preprocess.normalise(preprocess.resize(np.array(pixels[None])))[0]


def read_input(preprocess: Preprocess, file: str) -> Tensor:
    """Without the hashes and the thumbnail of `decode`, which take longer than the pixels do.

    Raises Unreadable or WidthtuneError.
    """
    if preprocess.value_range or len(preprocess.mean) != 3:
        return preprocess(file)
    size = height_width(preprocess.stored_side)
    with reading(), _open(file) as image:
        image.draft(None, size if size[0] == size[1] or _is_turned(image) else size[::-1])
        pixels = _fitted(_rgb(image), size, preprocess.fit)
    return as_input(preprocess, pixels)
