"""Decode a list of images once, into the cache."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import torch

from widthtune.data import cache
from widthtune.data.likeness import near_copies
from widthtune.data.pictures import THUMBNAIL, Picture, Unreadable, decode
from widthtune.data.ranges import BYTES, ValueRange, quantiles, range_of_arrays, range_of_files
from widthtune.data.source import Item
from widthtune.progress import Progress
from widthtune.settings import Fit

DECODER_VERSION = 3
_CHUNK = 256
_GLIMPSE = 256
_THUMBNAIL = (THUMBNAIL, THUMBNAIL, 3)


@dataclass(frozen=True)
class Decoded:
    """Each array has a row for each image. That of an unreadable one is blank."""

    pixels: np.ndarray
    sizes: np.ndarray
    digests: np.ndarray
    fingerprints: np.ndarray
    faults: np.ndarray  # why it is unreadable, or ""
    alike: np.ndarray  # a number that near copies share
    value_range: ValueRange | None


def array_range(items: Sequence[Item]) -> ValueRange | None:
    """From a few of them, if they are arrays of something other than bytes."""
    found = []
    for item in items[:: 1 + len(items) // _GLIMPSE]:
        with suppress(Unreadable):
            raw = item.load()
            if not isinstance(raw, np.ndarray) or raw.dtype == np.uint8:
                break
            found.append(quantiles(raw))
    return range_of_arrays(found) if found else None


def _pictures(
    items: Sequence[Item], shape: tuple[int, ...], fit: Fit, value_range: ValueRange | None
) -> Iterator[tuple[Picture, str]]:
    blank = Picture(
        np.zeros(shape, np.uint8), (0, 0), bytes(16), bytes(8), np.zeros(_THUMBNAIL, np.uint8)
    )

    def read(item: Item) -> tuple[Picture, str]:
        try:
            picture = decode(item.load(), (shape[0], shape[1]), fit, value_range)
        except Unreadable as error:
            return blank, str(error)
        if picture.pixels.shape != shape:
            return blank, f"{picture.pixels.shape[2]} channels where others have {shape[2]}"
        return picture, ""

    # Threads pay only while Pillow has let go of the interpreter, so not on tiny images.
    threads = min(torch.get_num_threads(), os.cpu_count() or 1) if max(shape[:2]) > 32 else 1
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(items), _CHUNK):
            yield from (pool.map if threads > 1 else map)(read, items[start : start + _CHUNK])


def decode_all(
    items: Sequence[Item],
    shape: tuple[int, ...],
    fit: Fit,
    value_range: ValueRange | None,
    find_range: bool,
    keep: bool,
    progress: Progress,
) -> Decoded:
    """With `find_range`, files of more than 8 bits are read twice: first to see their range."""

    def write(
        file: BinaryIO, thumbnails: BinaryIO, used: ValueRange | None
    ) -> tuple[cache.Index, list[np.ndarray]]:
        sizes, digests, fingerprints, faults, deep = [], bytearray(), bytearray(), [], []
        file.seek(0)
        thumbnails.seek(0)
        for picture, fault in _pictures(items, shape, fit, used):
            file.write(picture.pixels.tobytes())
            thumbnails.write(picture.thumbnail.tobytes())
            sizes.append(picture.size)
            digests += picture.digest
            fingerprints += picture.fingerprint
            faults.append(fault)
            if picture.quantiles is not None:
                deep.append(picture.quantiles)
            if len(sizes) % _CHUNK == 0 or len(sizes) == len(items):
                progress("Reading images", len(sizes), len(items))
        return {
            "sizes": np.array(sizes),
            "digests": np.frombuffer(digests, np.uint8).reshape(-1, 16),
            "fingerprints": np.frombuffer(fingerprints, "<u8"),
            "faults": np.array(faults),
        }, deep

    def fill(file: BinaryIO) -> cache.Index:
        used = BYTES if find_range else value_range
        with cache.scratch() as thumbnails:
            index, deep = write(file, thumbnails, used)
            if find_range and deep:
                used = range_of_files(deep)
                index, _ = write(file, thumbnails, used)
            elif find_range and shape[2] == 3:
                used = None
            thumbnails.flush()
            mapped = np.memmap(thumbnails, np.uint8, "r").reshape(-1, *_THUMBNAIL)
            index["alike"] = near_copies(mapped, index["fingerprints"], progress)
        return index | {"range": np.array([used.low, used.high] if used else [], float)}

    key = None
    if keep:
        stamps = [item.stamp() for item in items]
        settings = (DECODER_VERSION, shape, fit, value_range, find_range, stamps)
        key = hashlib.sha256(repr(settings).encode()).hexdigest()[:32]
    pixels, index = cache.fetch(key, len(items) * int(np.prod(shape)), fill)
    ends = [tuple(end) for end in index.pop("range").tolist()]
    return Decoded(
        pixels.reshape(-1, *shape), **index, value_range=ValueRange(*ends) if ends else None
    )
