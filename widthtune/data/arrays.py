"""Images that are already in Python: arrays, torch data sets and Hugging Face data sets."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from PIL import Image

from widthtune.data.bands import channels_last
from widthtune.data.hugging_face import hugging_face_rows, is_hugging_face
from widthtune.data.row_values import values_of
from widthtune.data.rows import Rows, classes_of, target_of
from widthtune.data.source import (
    NO_GROUP,
    NO_VALUES,
    Item,
    Kind,
    SkippedFile,
    Source,
    Values,
    as_label,
)
from widthtune.data.tables.group_column import read_groups
from widthtune.data.tables.table import Column, Table
from widthtune.data.tables.targets import guessed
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
    train = _rows(data, options, training=True)
    target = cast(Kind, options.target or target_of(train))
    notes = [] if options.target or target == "class" else [guessed(target)]
    values: dict[str, Values] = {}
    classes: Sequence[str] = ()

    def labelled(rows: Rows, split: str) -> tuple[list[str], list[str | None], Sequence[str]]:
        """The images' names and labels, and the names of the classes, tags or numbers."""
        names = [f"{split} image {row}".strip() for row in range(len(rows.labels))]
        if target == "class":
            # Training's labels have shown what kind they are; a few rows could look like another.
            return names, *classes_of(rows, as_typed=bool(options.target or split))
        read = values_of(rows, target, names.__getitem__, classes, held_out=bool(split))
        values.update((n, row) for n, row in zip(names, read.rows, strict=True) if row is not None)
        notes.extend(note for note in read.notes if note not in notes)
        return names, [as_label(values[n]) if n in values else None for n in names], read.names

    names, labels, classes = labelled(train, "")
    if labels and labels.count(None) == len(labels):
        raise WidthtuneError("No training image has a label. Give each its class, tags or number.")
    parts = [(train, names, labels)]
    if target != "class":
        options = replace(options, label=train.heading or None)
    for split, part in held_out.items():
        names, labels, _ = labelled(rows := _rows(part, options, training=False), split)
        if labels.count(None) < len(labels):
            parts.append((rows, names, labels))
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
        known = {name: label for name, label in named.items() if label is not None}
        groups, found = read_groups(tables, known, options.group, target == "class")
        notes += found
    items = [
        [
            Item(
                name,
                label,
                partial(_load, rows, row),
                partial(rows.key, row),
                groups.get(name),
                values.get(name, NO_VALUES),
            )
            for row, (name, label) in enumerate(zip(names, labels, strict=True))
            if label is not None
        ]
        for rows, names, labels in parts
    ]
    skipped = [SkippedFile(name, "no label") for name, label in named.items() if label is None]
    name = "arrays" if isinstance(data, tuple) else type(data).__name__
    val = items[1] if items[1:] else ()
    return Source(name, items[0], val, skipped, notes, classes, cache=False, target=target)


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
