"""Find splits, classes and images in a folder that nobody tidied."""

import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from widthtune.data.source import Item, SkippedFile, Source
from widthtune.errors import WidthtuneError

EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff"),
    *(".gif", ".ppm", ".pgm", ".avif", ".jp2"),
)
_LITTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_FILLER = re.compile(r"(data)?set|data|images?|imgs|split|\d+")


def split_of(name: str) -> str | None:
    """`Training`, `seg_train` and `test set` name splits; `train station` does not."""
    words = re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    words = [word.removesuffix("set") for word in words if not _FILLER.fullmatch(word)]
    return _SPLITS.get(words[-1]) if words else None


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            kept = [
                e for e in found if not e.name.startswith(".") and e.name.lower() not in _LITTER
            ]
    except OSError as error:
        raise WidthtuneError(f"Can't list {folder}: {error.strerror}. Check its rights.") from error
    return sorted(kept, key=lambda entry: entry.name)


def is_image(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS)


def files_under(folder: str | Path, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Follows links, but never back into a folder that it is already in."""
    real = os.path.realpath(folder)
    if any(Path(outer).is_relative_to(real) for outer in above):
        return
    for entry in entries(folder):
        if entry.is_dir():
            yield from files_under(entry.path, (*above, real))
        else:
            yield entry.path


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return path
    return path, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_item(root: Path, path: str, label: str) -> Item:
    name = path.removeprefix(f"{root}{os.sep}")
    return Item(name, label, partial(str, path), partial(_stamp, path))


def _with_images(folder: Path) -> list[Path]:
    inside = (Path(entry) for entry in entries(folder) if entry.is_dir())
    return [path for path in inside if any(map(is_image, files_under(path, (str(folder),))))]


def unwrap(folder: Path) -> Path:
    """Step through folders that only hold another, as archives make them."""
    while len(inside := _with_images(folder)) == 1 and _with_images(inside[0]):
        folder = inside[0]
    return folder


def _read_classes(root: Path, folder: Path, skipped: list[SkippedFile]) -> list[Item]:
    items = []
    folder = unwrap(folder)
    for entry in entries(folder):
        if not entry.is_dir() and is_image(entry.name):
            skipped.append(
                SkippedFile(file_item(root, entry.path, "").name, "not in a class folder")
            )
    for path in _with_images(folder):
        for file in files_under(path, (str(folder),)):
            item = file_item(root, file, path.name)
            if is_image(file):
                items.append(item)
            elif not file.lower().endswith((".txt", ".csv", ".json", ".xml", ".md")):
                skipped.append(SkippedFile(item.name, "not a kind of image that is read"))
    return items


def read_folder(root: Path, name: str) -> Source:
    folder = unwrap(root)
    inside = _with_images(folder)
    # A split holds class folders. A class that is called `train` holds images.
    splits = {path: split_of(path.name) for path in inside if _with_images(path)}
    roles = {role: [p for p in splits if splits[p] == role] for role in ("train", "val", "test")}
    skipped: list[SkippedFile] = []
    if not roles["train"]:
        if {"train"} < {split_of(path.name) for path in inside} - {None} or roles["val"]:
            raise WidthtuneError(
                f"{name} has splits ({', '.join(path.name for path in inside)}), but no training "
                "split with class folders. Put the images in one folder per class, or give a CSV "
                "file of labels as the data."
            )
        return Source(name, _read_classes(root, folder, skipped), skipped=skipped)
    held_out = roles["val"] or roles["test"]
    for paths in (roles["train"], held_out):
        if len(paths) > 1:
            raise WidthtuneError(
                f"{name} has both {paths[0].name} and {paths[1].name}. Name the training folder "
                "with --data and the validation folder with --val."
            )
    train = _read_classes(root, roles["train"][0], skipped)
    val = _read_classes(root, held_out[0], skipped) if held_out else []
    notes = []
    if held_out and not roles["val"]:
        notes.append(f"There is no validation split, so {held_out[0].name} serves as one.")
    if unused := [path.name for path in inside if path not in (*roles["train"], *held_out)]:
        notes.append(f"Left untouched: {', '.join(unused)}.")
    return Source(name, train, val, skipped, notes)
