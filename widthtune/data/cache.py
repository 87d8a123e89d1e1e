"""Decoded images on disk, shared between runs and bounded in size."""

import mmap
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
import platformdirs
from filelock import FileLock, Timeout

from widthtune.errors import WidthtuneError
from widthtune.files import writing

DEFAULT_GB = 10.0

Index = dict[str, np.ndarray]


def home() -> Path:
    return Path(os.environ.get("WIDTHTUNE_CACHE") or platformdirs.user_cache_dir("widthtune"))


def _folder() -> Path:
    return home() / "decoded"


def _limit() -> float:
    setting = os.environ.get("WIDTHTUNE_CACHE_GB") or DEFAULT_GB
    try:
        return float(setting) * 1e9
    except ValueError:
        raise WidthtuneError(f"WIDTHTUNE_CACHE_GB is {setting!r}; set it to a number.") from None


def shrink(limit: float) -> int:
    """Remove the least recently used entries until the rest fit. Returns the bytes freed."""
    entries = []
    for pixels in _folder().glob("*.pixels"):
        with suppress(FileNotFoundError):  # another run got there first
            status = pixels.stat()
            entries.append((status.st_mtime, status.st_size, pixels))
    excess, freed = sum(size for _, size, _ in entries) - limit, 0
    for _, size, pixels in sorted(entries):
        if freed < excess:
            # A run that has the file open keeps reading it; Windows refuses instead.
            with suppress(Timeout, PermissionError), FileLock(pixels.with_suffix(".lock"), 0):
                pixels.with_suffix(".npz").unlink(missing_ok=True)
                pixels.unlink(missing_ok=True)
                freed += size
    return freed


def fetch(
    key: str | None, size: int, fill: Callable[[BinaryIO], Index]
) -> tuple[np.ndarray, Index]:
    """The bytes that `fill` writes, mapped from disk, and its index. A `key` of None keeps none."""
    folder = _folder()
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if key is None or size > _limit():
            _check_room(folder, size)
            with tempfile.TemporaryFile(dir=folder) as scratch:
                index = fill(scratch)
                scratch.flush()
                return np.memmap(scratch, np.uint8, "r"), index
        pixels, listing = folder / f"{key}.pixels", folder / f"{key}.npz"
        with FileLock(pixels.with_suffix(".lock")):
            if not (listing.exists() and pixels.exists() and pixels.stat().st_size == size):
                listing.unlink(missing_ok=True)
                shrink(_limit() - size)
                _check_room(folder, size)
                with pixels.open("wb") as file:
                    index = fill(file)
                # The index comes last, by rename: it is what marks the entry as whole.
                np.savez(folder / f"{key}.partial.npz", allow_pickle=False, **index)
                (folder / f"{key}.partial.npz").replace(listing)
            pixels.touch()
            with np.load(listing) as stored:
                return np.memmap(pixels, np.uint8, "r"), dict(stored)


def read_rows(pixels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Copy rows out, and hand their pages back to the system, which keeps them if it has room.

    So a process holds a batch at a time, however large the file.
    """
    batch = np.asarray(pixels[rows])
    mapping = getattr(pixels, "_mmap", None)
    if mapping is not None and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)
    return batch


def _check_room(folder: Path, size: int) -> None:
    if (free := shutil.disk_usage(folder).free) < size:
        raise WidthtuneError(
            f"The decoded images need {size / 1e9:.1f} GB in {folder}, which has {free / 1e9:.1f} GB "
            "free. Free some space, or set WIDTHTUNE_CACHE to a folder on a larger disk."
        )
