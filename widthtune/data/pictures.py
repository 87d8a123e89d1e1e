"""One image, from any mode and size to bytes of one size."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pi_heif  # type: ignore[import-untyped]
import tifffile
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from widthtune.data.bands import deep_values, has_bands, read_bands
from widthtune.data.ranges import ValueRange, quantiles
from widthtune.errors import first_line
from widthtune.settings import Fit
from widthtune.shapes import Size, compact, height_width

MOST_PIXELS = 178_000_000  # Pillow's own refusal begins just above
THUMBNAIL = 32

pi_heif.register_heif_opener()


class Unreadable(Exception):
    pass


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray  # height × width × channels
    size: tuple[int, int]  # of the original
    digest: bytes  # of the bytes that `pixels` were made from
    # The rest is the same at any size and fit.
    fingerprint: bytes  # equal for copies
    thumbnail: np.ndarray  # the whole image, as THUMBNAIL × THUMBNAIL × 3
    quantiles: np.ndarray | None = None  # of values that had to be mapped to bytes


@contextmanager
def reading() -> Iterator[None]:
    """Whatever goes wrong inside makes the image Unreadable."""
    try:
        yield
    except Unreadable:
        raise
    except Exception as error:  # decoders raise many kinds
        raise Unreadable(getattr(error, "strerror", None) or first_line(error)) from error


def _check_size(pixels: float) -> None:
    if pixels > MOST_PIXELS:
        raise Unreadable(f"more than {MOST_PIXELS // 10**6} megapixels")


def _open(raw: Any) -> Image.Image:
    try:
        image = raw.copy() if isinstance(raw, Image.Image) else Image.open(raw)
    except UnidentifiedImageError:
        empty = not os.path.getsize(raw)  # noqa: PTH202
        raise Unreadable("empty file" if empty else "not an image, despite its name") from None
    _check_size(image.width * image.height)
    return image


def _with_bands(raw: Any) -> Any:
    """The values of a TIFF file that Pillow can't hold; anything else as it came."""
    if isinstance(raw, str | os.PathLike) and str(raw).lower().endswith((".tif", ".tiff")):
        # Pillow goes by content, and so reads a file of another kind that has this name.
        with suppress(tifffile.TiffFileError), tifffile.TiffFile(raw) as file:
            if has_bands(series := file.series[0]):
                _check_size(series.size / 3)
                return read_bands(series)
    return raw


def original_shape(raw: Any, bands: bool = True) -> tuple[int, ...]:
    """Height, width and channels, from the header where that tells. Raises Unreadable."""
    with reading():
        if isinstance(raw := _with_bands(raw) if bands else raw, np.ndarray):
            return raw.shape
        with _open(raw) as image:
            return (*(image.size if _is_turned(image) else image.size[::-1]), 3)


def _is_turned(image: Image.Image) -> bool:
    """Whether its EXIF tag will swap its sides. A TIFF file has none here, and comes swapped."""
    return "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)


def _rgb(image: Image.Image) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):  # plain conversion clips these to white
        values = np.nan_to_num(np.asarray(image, np.float32))
        low, span = values.min(), np.ptp(values) or 1
        image = Image.fromarray(((values - low) * (255 / span)).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _fitted(image: Image.Image, to: Size, fit: Fit) -> np.ndarray:
    size, method = height_width(to)[::-1], Image.Resampling.BILINEAR
    if fit == "stretch" or image.size == size:
        return np.asarray(image.resize(size, method))
    return np.asarray((ImageOps.fit if fit == "crop" else ImageOps.pad)(image, size, method))


def _hash(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]


def _fitted_planes(pixels: np.ndarray, to: Size, fit: Fit) -> np.ndarray:
    if pixels.shape[:2] != height_width(to):
        planes = [_fitted(Image.fromarray(plane), to, fit) for plane in pixels.transpose(2, 0, 1)]
        pixels = np.stack(planes, axis=-1)
    return pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels


def _from_array(values: np.ndarray, to: Size, fit: Fit, value_range: ValueRange | None) -> Picture:
    pixels, found = values, None
    digest = fingerprint = _hash(values.tobytes())
    if values.dtype != np.uint8 and value_range:
        pixels, found = value_range.to_bytes(values), quantiles(values)
        digest = _hash(pixels.tobytes())
    height, width, channels = pixels.shape
    shown = pixels if channels in (1, 3) else pixels[..., [0, channels // 2, -1]]
    thumbnail = _fitted_planes(shown, THUMBNAIL, "stretch")
    fitted = _fitted_planes(pixels, to, fit)
    return Picture(fitted, (width, height), digest, fingerprint[:8], thumbnail, found)


def _draft(image: Image.Image, to: Size) -> None:
    """JPEG can decode at down to an eighth of its size."""
    height, width = height_width(to)
    image.draft(None, (height, width) if height == width or _is_turned(image) else (width, height))


def rgb_pixels(file: str, size: Size, fit: Fit) -> np.ndarray:
    """`decode`'s pixels without its hashes and thumbnail, which take longer. Raises Unreadable."""
    with reading(), _open(file) as image:
        _draft(image, size)
        return _fitted(_rgb(image), size, fit)


def _from_image(image: Image.Image, raw: Any, to: Size, fit: Fit) -> Picture:
    size = image.size
    _draft(image, to)
    drafted, rgb = image.size, _rgb(image)
    pixels, digest = _fitted(rgb, to, fit), _hash(rgb.tobytes())
    fingerprint = digest
    if image.format in ("JPEG", "MPO") and to != THUMBNAIL:  # its pixels depend on the size
        with _open(raw) as again:
            again.draft(None, (THUMBNAIL, THUMBNAIL))
            if again.size != drafted:
                rgb = _rgb(again).copy()
                fingerprint = _hash(rgb.tobytes())
    same = to == THUMBNAIL and size[0] == size[1]
    thumbnail = pixels if same else _fitted(rgb, THUMBNAIL, "stretch")
    return Picture(pixels, size, digest, fingerprint[:8], thumbnail)


def decode(raw: Any, size: Size, fit: Fit, value_range: ValueRange | None = None) -> Picture:
    """Takes a path, a Pillow image or an H × W × C array. Raises Unreadable.

    Without a range, a file is read as Pillow has it, and 16-bit grey is stretched on its own.
    """
    with reading():
        if isinstance(raw := _with_bands(raw) if value_range else raw, np.ndarray):
            return _from_array(raw, size, fit, value_range)
        with _open(raw) as image:
            if value_range and (values := deep_values(image, raw)) is not None:
                return _from_array(values, size, fit, value_range)
            return _from_image(image, raw, compact(size), fit)
