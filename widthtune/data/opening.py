"""Choose the reader for what the user gave as data."""

import difflib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from widthtune.data import archives, tables
from widthtune.data.arrays import read_objects
from widthtune.data.demo import read_demo
from widthtune.data.images import Summary, prepare
from widthtune.data.layouts import check_options, read_path
from widthtune.data.named import NAMED, read_named
from widthtune.data.reading import Reading, assemble
from widthtune.data.source import Kind, Source
from widthtune.errors import WidthtuneError
from widthtune.files import user_path
from widthtune.progress import Progress, silent
from widthtune.settings import UNSETTLED, ReadOptions

NAMES = ("demo", *NAMED)
TARGETS = get_args(Kind)


def local_path(data: Any) -> Path | None:
    """Where the user's own files lie, if `data` is a path. A known name wins over a folder."""
    if isinstance(data, os.PathLike) or (isinstance(data, str) and data.lower() not in NAMES):
        return user_path(data)
    return None


def open_source(
    data: Any,
    val: Any = None,
    progress: Progress = silent,
    options: ReadOptions = UNSETTLED,
    known: Sequence[str] = (),
) -> Source:
    """`known` are the names of a trained model's tags or numbers."""
    _check(options)
    given = [isinstance(part, str | os.PathLike) for part in (data, val) if part is not None]
    if not any(given):
        if options.encoding:
            raise WidthtuneError("Data in Python has no table to decode, so leave out encoding.")
        return read_objects(data, val, options)
    if not all(given):
        raise WidthtuneError("Give data and val alike: both as paths, or both as Python objects.")
    first = _open(data, progress, options, None if val is None else "train", known)
    if isinstance(first, Reading) and first.target != "class":
        options, known = replace(options, target=first.target), first.names
    other = None if val is None else _open(val, progress, options, "val", known)
    name = path.name if (path := local_path(data)) else ""
    if isinstance(first, Reading) and not isinstance(other, Source):
        return assemble(name, first, other)
    source = assemble(name, first) if isinstance(first, Reading) else first
    if other is None:
        return source
    held = assemble(name, other) if isinstance(other, Reading) else other
    return replace(source, val=held.val or held.train, skipped=(*source.skipped, *held.skipped))


def _check(options: ReadOptions) -> None:
    if options.target not in (None, *TARGETS):
        raise WidthtuneError(f"--target is {options.target!r}; choose from {', '.join(TARGETS)}.")
    if options.encoding is not None:
        try:
            "".encode(options.encoding)
        except LookupError:
            raise WidthtuneError(
                f"--encoding {options.encoding} is unknown. Give one such as cp1252 or gbk."
            ) from None


def summarise(
    data: Any, val: Any = None, progress: Progress = silent, options: ReadOptions = UNSETTLED
) -> Summary:
    """Decode every image, at a small size, to see what is there."""
    return prepare(open_source(data, val, progress, options), 32, progress=progress).summary


def _open(
    data: Any, progress: Progress, options: ReadOptions, part: str | None, known: Sequence[str] = ()
) -> Source | Reading:
    path = local_path(data)
    if path is None:
        if options.target not in (None, "class"):
            raise WidthtuneError(f"{data} has one class for each image, so leave out --target.")
        if part != "val":
            check_options(data, [], options)
        return read_demo() if data.lower() == "demo" else read_named(data.lower(), progress)
    if not str(data) or not path.exists():
        near = difflib.get_close_matches(str(data).lower(), NAMES, n=1)
        hint = f"Did you mean {near[0]}?" if near else f"Give a path, or one of {', '.join(NAMES)}."
        raise WidthtuneError(f"There is no data set, folder or file {str(data)!r}. {hint}")
    name = path.name
    if path.is_file():
        if name.lower().endswith(tables.EXTENSIONS):
            return read_path(path, name, options, part, known)
        if not name.lower().endswith(archives.EXTENSIONS):
            raise WidthtuneError(
                f"{data} is not a folder of images, a zip or tar archive, or a CSV file of labels. "
                "Give one of those."
            )
        path = archives.unpacked(path, progress)
    return read_path(path, name, options, part, known)
