"""Images that are already in Python: arrays, torch data sets and Hugging Face data sets."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from widthtune.data.bands import channels_last
from widthtune.data.hugging_face import hugging_face_rows, is_hugging_face
from widthtune.data.rows import Rows, classes_of
from widthtune.data.source import NO_GROUP, Item, SkippedFile, Source
from widthtune.data.tables.group_column import read_groups
from widthtune.data.tables.table import Column, Table
from widthtune.data.torch_datasets import torch_rows
from widthtune.data.words import HELD_OUT, split_of
from widthtune.errors import WidthtuneError, some
from widthtune.settings import ReadOptions


def array_items(pixels: np.ndarray, labels: Sequence[str]) -> list[Item]:
    """From images × H × W × C bytes."""

    def stamp(row: int) -> bytes:
        return hashlib.sha256(pixels[row].tobytes()).digest()

    return [
        Item(f"image {row}", label, partial(pixels.__getitem__, row), partial(stamp, row))
        for row, label in enumerate(labels)
    ]


def read_objects(data: Any, val: Any, options: ReadOptions) -> Source:
    data, held_out = _splits(data, val)
    as_typed, notes = options.target == "class", []
    train = _rows(data, options, training=True)
    labels, classes = classes_of(train, as_typed)
    if labels and not classes:
        raise WidthtuneError("No training image has a label. Give each one its class.")
    parts = [(train, [f"image {row}" for row in range(len(labels))], labels)]
    for split, part in held_out.items():
        # Training's labels have shown what kind they are; a few rows could look like another.
        labels, found = classes_of(rows := _rows(part, options, training=False), as_typed=True)
        if found:
            parts.append((rows, [f"{split} image {row}" for row in range(len(labels))], labels))
            if split_of(split) != "val":
                notes.append(f"There is no validation split, so {split} serves as one.")
            break
        notes.append(f"The {split} split has no labels, so it can't validate.")

    named = {n: label for _, names, labels in parts for n, label in zip(names, labels, strict=True)}
    groups: dict[str, str] = {}
    if train.columns and options.group != NO_GROUP:
        tables = [
            (Table("", (), Column("", ()), rows.columns, absent=[], undecoded=b""), names)
            for rows, names, _ in parts
        ]
        labelled = {name: label for name, label in named.items() if label is not None}
        groups, found = read_groups(tables, labelled, options.group)
        notes += found
    items = [
        [
            Item(name, label, partial(_load, rows, row), partial(rows.key, row), groups.get(name))
            for row, (name, label) in enumerate(zip(names, labels, strict=True))
            if label is not None
        ]
        for rows, names, labels in parts
    ]
    skipped = [SkippedFile(name, "no label") for name, label in named.items() if label is None]
    name = "arrays" if isinstance(data, tuple) else type(data).__name__
    val = items[1] if items[1:] else ()
    return Source(name, items[0], val, skipped, notes, classes, cache=False)


def _splits(data: Any, val: Any) -> tuple[Any, dict[str, Any]]:
    """The training data, and what might validate, best first."""
    given = {} if val is None else {"validation": val}
    if not isinstance(data, Mapping):
        return data, given
    roles = {name: split_of(str(name)) for name in data}
    training = [name for name in data if roles[name] == "train"]
    if len(training) != 1:
        raise WidthtuneError(
            f"The data needs one training split, and has {some(map(str, data))}. Pass one of them."
        )
    held_out = {str(name): data[name] for role in HELD_OUT for name in data if roles[name] == role}
    return data[training[0]], given or held_out


def _rows(data: Any, options: ReadOptions, training: bool) -> Rows:
    if is_hugging_face(data):
        return hugging_face_rows(data, options, training)
    if training and (options.label or options.group not in (None, NO_GROUP)):
        raise WidthtuneError(
            f"--label and --group name columns, and a {type(data).__name__} has none. Leave them "
            "out; to keep groups apart, split the data yourself and pass val."
        )
    return torch_rows(data)


def _load(rows: Rows, row: int) -> Any:
    image = rows.read(row)
    return image if isinstance(image, Image.Image) else channels_last(image)
