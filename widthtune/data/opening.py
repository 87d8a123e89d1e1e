"""Choose the reader for what the user gave as data."""

import difflib
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from widthtune.data import archives, tables
from widthtune.data.arrays import read_objects
from widthtune.data.demo import read_demo
from widthtune.data.folders import entries, read_folder, split_of, unwrap
from widthtune.data.images import Summary, prepare
from widthtune.data.named import NAMED, read_named
from widthtune.data.source import UNSETTLED, ReadOptions, Source
from widthtune.errors import WidthtuneError
from widthtune.progress import Progress, silent

NAMES = ("demo", *NAMED)
# Beside a table, folders such as `images_part_1` are where the files lie, and no classes.
_STORAGE = re.compile(r"(^|[\W_])(images?|imgs?|part|batch)([\W_]*\d+)?$", re.IGNORECASE)


def local_path(data: Any) -> Path | None:
    """Where the user's own files lie, if `data` is a path. A known name wins over a folder."""
    if isinstance(data, os.PathLike) or (isinstance(data, str) and data.lower() not in NAMES):
        return Path(data).expanduser().resolve()
    return None


def open_source(
    data: Any, val: Any = None, progress: Progress = silent, options: ReadOptions = UNSETTLED
) -> Source:
    given = [isinstance(part, str | os.PathLike) for part in (data, val) if part is not None]
    if not any(given):
        return read_objects(data, val, options)
    if not all(given):
        raise WidthtuneError("Give data and val alike: both as paths, or both as Python objects.")
    source = _open(data, progress)
    if val is None:
        return source
    other = _open(val, progress)
    return replace(
        source, val=other.val or other.train, skipped=(*source.skipped, *other.skipped), notes=()
    )


def summarise(
    data: Any, val: Any = None, progress: Progress = silent, options: ReadOptions = UNSETTLED
) -> Summary:
    """Decode every image, at a small size, to see what is there."""
    return prepare(open_source(data, val, progress, options), 32, progress=progress).summary


def _open(data: Any, progress: Progress) -> Source:
    path = local_path(data)
    if path is None:
        return read_demo() if data.lower() == "demo" else read_named(data.lower(), progress)
    if not str(data) or not path.exists():
        near = difflib.get_close_matches(str(data).lower(), NAMES, n=1)
        hint = f"Did you mean {near[0]}?" if near else f"Give a path, or one of {', '.join(NAMES)}."
        raise WidthtuneError(f"There is no data set, folder or file {str(data)!r}. {hint}")
    name = path.name
    if path.is_file():
        if name.lower().endswith(tables.EXTENSIONS):
            return tables.read_table(path, name)
        if not name.lower().endswith(archives.EXTENSIONS):
            raise WidthtuneError(
                f"{data} is not a folder of images, a zip or tar archive, or a CSV file of labels. "
                "Give one of those."
            )
        path = archives.unpacked(path, progress)
    return _read_folder_or_table(path, name)


def _read_folder_or_table(root: Path, name: str) -> Source:
    """Class folders where there are some; otherwise the CSV file that lies with the images."""
    found = [
        Path(entry)
        for folder in dict.fromkeys((root, unwrap(root)))
        for entry in entries(folder)
        if entry.name.lower().endswith(tables.EXTENSIONS)
    ]
    try:
        source = read_folder(root, name)
    except WidthtuneError:
        if not found:
            raise
    else:
        labels = {item.label for item in source.train}
        if not found or (len(labels) > 1 and not any(map(_STORAGE.search, labels))):
            return source
    by_split = {split_of(path.stem.lower().replace("labels", "")): path for path in found}
    if len(found) > 1 and "train" not in by_split:
        found = [path for path in found if "label" in path.name.lower()] or found
        if len(found) > 1:
            raise WidthtuneError(
                f"{name} has no class folders, and several tables: "
                f"{', '.join(path.name for path in found)}. Give the one with the labels as --data."
            )
    source = tables.read_table(by_split.get("train", found[0]), name)
    if "train" in by_split and "val" in by_split:
        val = tables.read_table(by_split["val"], name)
        return replace(source, val=val.train, skipped=(*source.skipped, *val.skipped))
    return source
