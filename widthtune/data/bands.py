"""Images that do not fit Pillow's modes: arrays, 16-bit colour and TIFF files of many bands."""

import sys
from typing import Any

import numpy as np
import tifffile
import torch
from PIL import Image, ImageOps

from widthtune.errors import WidthtuneError

_ALPHA = (tifffile.EXTRASAMPLE.ASSOCALPHA,), (tifffile.EXTRASAMPLE.UNASSALPHA,)
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def channels_last(image: Any) -> np.ndarray:
    """An array or a tensor as H × W × C."""
    if tensor := isinstance(image, torch.Tensor):
        image = (image.float() if image.dtype == torch.bfloat16 else image).detach().cpu()
    pixels = np.asarray(image)
    if pixels.ndim not in (2, 3) or pixels.dtype.kind not in "biuf" or not pixels.size:
        raise WidthtuneError(
            f"An image has shape {pixels.shape} and type {pixels.dtype}. Pass numbers shaped "
            "H × W, H × W × C or C × H × W."
        )
    if pixels.ndim == 2:
        return pixels[:, :, None]
    # Two equal sides are the picture's; otherwise the channels are the shorter end.
    a, b, c = pixels.shape
    first = b == c != a or (a != b and a < c) or (a == b == c and tensor)
    return pixels.transpose(1, 2, 0) if first else pixels


def has_bands(series: tifffile.TiffPageSeries) -> bool:
    """False for what Pillow reads in full, and for pages that follow in time or depth."""
    page = series.keyframe
    if series.ndim != 3 or series.axes[0] in "IZT":
        return False
    if series.dtype == np.uint8:
        return "S" not in series.axes or page.extrasamples not in ((), *_ALPHA)
    return not (series.dtype == np.uint16 and series.axes == "YXS" and not page.extrasamples)


def read_bands(series: tifffile.TiffPageSeries) -> np.ndarray:
    values = series.asarray()
    if series.axes != "YXS":
        values = channels_last(values) if "Q" in series.axes else values.transpose(1, 2, 0)
    # Writers mark any fourth band as alpha, so it is taken for that only if it is opaque.
    if series.keyframe.extrasamples in _ALPHA and np.isin(values[..., -1], (1, 65535)).all():
        return values[..., :-1]
    return values


def deep_values(image: Image.Image, path: Any) -> np.ndarray | None:
    """H × W × C values of a newly opened image, if it has more than 8 bits to a channel."""
    if image.mode.startswith(("I", "F")):
        return np.asarray(ImageOps.exif_transpose(image))[:, :, None]
    layouts = [tile.args for tile in getattr(image, "tile", ())]
    layout = layouts[0][0] if layouts and isinstance(layouts[0], tuple) else next(iter(layouts), "")
    if not str(layout).startswith(("RGB;16", "RGBA;16")) or image.format not in ("PNG", "TIFF"):
        return None
    # Pillow keeps the high byte of 16-bit colour. Told the other byte order, it gives the low one.
    swapped = str(layout)[:-1] + _OTHER_BYTE[str(layout)[-1]]
    with Image.open(path) as again:
        again.tile = [
            tile._replace(args=(swapped, *args[1:]) if isinstance(args, tuple) else swapped)
            for tile, args in zip(again.tile, layouts, strict=True)
        ]
        high, low = (np.asarray(ImageOps.exif_transpose(half))[..., :3] for half in (image, again))
    return high.astype(np.uint16) << 8 | low
