"""One image, from any mode and size to a square of bytes."""

import hashlib
import os
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from widthtune.errors import first_line

Fit = Literal["crop", "pad", "stretch"]

MOST_PIXELS = 178_000_000  # Pillow's own refusal begins just above


class Unreadable(Exception):
    pass


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray  # side × side × channels
    size: tuple[int, int]  # of the original
    digest: bytes  # equal for copies


def _open(raw: Any) -> Image.Image:
    try:
        image = raw.copy() if isinstance(raw, Image.Image) else Image.open(raw)
    except UnidentifiedImageError:
        empty = not os.path.getsize(raw)  # noqa: PTH202
        raise Unreadable("empty file" if empty else "not an image, despite its name") from None
    if image.width * image.height > MOST_PIXELS:
        raise Unreadable(f"more than {MOST_PIXELS // 10**6} megapixels")
    return image


def original_size(raw: Any) -> tuple[int, int] | None:
    """Width and height from the header alone; None for what can't be read."""
    if isinstance(raw, np.ndarray):
        return raw.shape[1], raw.shape[0]
    try:
        with _open(raw) as image:
            return image.size
    except Exception:
        return None


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Plain conversion clips these to white. Sensors seldom fill 16 bits, so stretch the range.
        values = np.nan_to_num(np.asarray(image, np.float32))
        low, span = values.min(), np.ptp(values) or 1
        image = Image.fromarray(((values - low) * (255 / span)).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _square(image: Image.Image, side: int, fit: Fit) -> np.ndarray:
    size, method = (side, side), Image.Resampling.BILINEAR
    if fit == "stretch":
        return np.asarray(image.resize(size, method))
    return np.asarray((ImageOps.fit if fit == "crop" else ImageOps.pad)(image, size, method))


def decode(raw: Any, side: int, fit: Fit) -> Picture:
    """Takes a path, a Pillow image or an H × W × C array of bytes. Raises Unreadable."""
    if isinstance(raw, np.ndarray):
        size, digest = (raw.shape[1], raw.shape[0]), hashlib.sha256(raw.tobytes()).digest()
        if size != (side, side):
            planes = [
                _square(Image.fromarray(plane), side, fit) for plane in raw.transpose(2, 0, 1)
            ]
            raw = np.stack(planes, axis=-1)
        return Picture(raw.repeat(3, axis=2) if raw.shape[2] == 1 else raw, size, digest[:16])
    try:
        with _open(raw) as image:
            size = image.size
            image.draft(None, (side, side))  # JPEG can decode at down to an eighth of its size
            ImageOps.exif_transpose(image, in_place=True)
            rgb = _rgb(image)
            return Picture(
                _square(rgb, side, fit), size, hashlib.sha256(rgb.tobytes()).digest()[:16]
            )
    except Unreadable:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds
        raise Unreadable(getattr(error, "strerror", None) or first_line(error)) from error
