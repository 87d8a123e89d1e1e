"""Decoded images on disk, shared between runs and bounded in size."""

import mmap
import os
import shutil
import tempfile
import time
import zlib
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
UNPACKED = "unpacked"
_DAY = 24 * 3600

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


def _entries() -> list[tuple[float, int, Path]]:
    """When each entry was last used, and its size."""
    entries = []
    for path in (*_folder().glob("*.pixels"), *(home() / UNPACKED).glob("[!.]*")):
        with suppress(FileNotFoundError):  # another run removed it
            files = [path] if path.is_file() else path.rglob("*")
            entries.append((path.stat().st_mtime, sum(f.lstat().st_size for f in files), path))
    return sorted(entries)


def used_bytes() -> int:
    return sum(length for _, length, _ in _entries())


def shrink(limit: float, spare_recent: bool = False) -> None:
    """Remove the least recently used entries until the rest fit.

    A run keeps reading decoded images that are removed, but not an unpacked archive, so with
    `spare_recent` those used within a day stay.
    """
    entries = _entries()
    excess = sum(length for _, length, _ in entries) - limit
    for used, length, path in entries:
        if excess <= 0:
            break
        with suppress(Timeout, OSError):  # being written or, on Windows, open
            if path.is_file():
                with FileLock(path.with_suffix(".lock"), 0):
                    path.with_suffix(".npz").unlink(missing_ok=True)
                    path.unlink()
            elif spare_recent and time.time() - used < _DAY:
                continue
            else:  # renamed first, so that what a kill leaves is not taken for whole
                shutil.rmtree(path.rename(path.with_name(f".{path.name}.partial")))
            excess -= length


def scratch() -> BinaryIO:
    """A temporary file on the cache's disk: the system's own folder may be memory."""
    return tempfile.TemporaryFile(dir=_folder())


def _stored_index(listing: Path) -> Index | None:
    try:
        with listing.open("rb") as file, np.load(file) as stored:
            return dict(stored)
    except Exception:  # missing, empty or damaged, in any of the ways that zip files can be
        return None


def _checksum(pixels: np.ndarray) -> int:
    """Of a few places, enough to notice a file that a crash left as zeros."""
    places = np.linspace(0, len(pixels) - 1, 256, dtype=np.int64)
    return zlib.crc32(read_rows(pixels, places).tobytes())


def fetch(
    key: str | None, size: int, fill: Callable[[BinaryIO], Index]
) -> tuple[np.ndarray, Index]:
    """The bytes that `fill` writes, mapped from disk, and its index. A `key` of None keeps none."""
    folder = _folder()
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if key is None or size > _limit():
            _check_room(folder, size)
            with scratch() as file:
                index = fill(file)
                file.flush()
                return np.memmap(file, np.uint8, "r"), index
        pixels, listing = folder / f"{key}.pixels", folder / f"{key}.npz"
        with FileLock(pixels.with_suffix(".lock")):
            if pixels.exists() and pixels.stat().st_size == size:
                mapped, stored = np.memmap(pixels, np.uint8, "r"), _stored_index(listing)
                if stored and stored.pop("checksum", None) == _checksum(mapped):
                    pixels.touch()
                    return mapped, stored
                del mapped  # Windows can't replace a file that is mapped
            listing.unlink(missing_ok=True)
            pixels.unlink(missing_ok=True)  # not truncated, as another run may have it mapped
            shrink(_limit() - size, spare_recent=True)
            _check_room(folder, size)
            with pixels.open("wb") as file:
                index = fill(file)
            mapped, partial = np.memmap(pixels, np.uint8, "r"), folder / f"{key}.partial.npz"
            # The index comes last, by rename: it is what marks the entry as whole.
            np.savez(partial, allow_pickle=False, checksum=_checksum(mapped), **index)
            partial.replace(listing)
            return mapped, index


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
            f"The decoded images need {size / 1e9:.1f} GB in {folder}, which has "
            f"{free / 1e9:.1f} GB free. Free some space, or set WIDTHTUNE_CACHE to another disk."
        )
