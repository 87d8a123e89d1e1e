"""The files under a folder, listed once."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from widthtune.errors import WidthtuneError

EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff"),
    *(".gif", ".ppm", ".pgm", ".avif", ".jp2", ".heic", ".heif"),
)
_LITTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}


def is_image(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS)


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def last_part(name: str) -> str:
    return name.rpartition("/")[2]


def stem_of(name: str) -> str:
    return last_part(name).rpartition(".")[0]


def lineage(folder: str) -> Iterator[str]:
    """`a`, `a/b` and `a/b/c` for the last of them."""
    parts = folder.split("/") if folder else []
    return ("/".join(parts[: depth + 1]) for depth in range(len(parts)))


@dataclass(frozen=True)
class Listing:
    """Files go by their path from `root`, with `/` between the parts, in the order of a walk."""

    root: Path
    images: list[str]
    others: list[str]

    @cached_property
    def folders(self) -> dict[str, list[str]]:
        """The images that lie directly in each folder."""
        folders = defaultdict(list)
        for image in self.images:
            folders[folder_of(image)].append(image)
        return dict(folders)


def list_files(root: Path) -> Listing:
    listing = Listing(root, [], [])

    def walk(folder: str, prefix: str, above: tuple[str, ...]) -> None:
        for entry in _entries(folder):
            if not entry.is_dir():
                kind = listing.images if is_image(entry.name) else listing.others
                kind.append(prefix + entry.name)
                continue
            real = entry.path
            if entry.is_symlink():  # followed, but never back into a folder that we are in
                real = os.path.realpath(real)
                if any(Path(outer).is_relative_to(real) for outer in (*above, folder)):
                    continue
            walk(real, f"{prefix}{entry.name}/", (*above, folder))

    walk(os.path.realpath(root), "", ())
    return listing


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            kept = [e for e in found if e.name[0] != "." and e.name.lower() not in _LITTER]
    except OSError as error:
        raise WidthtuneError(f"Can't list {folder}: {error.strerror}. Check its rights.") from error
    return sorted(kept, key=lambda entry: entry.name)
