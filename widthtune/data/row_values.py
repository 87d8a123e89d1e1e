"""The tags or numbers of data that is already in Python."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from widthtune.data.labels import canonical, is_missing
from widthtune.data.rows import Rows
from widthtune.data.source import Kind, Values
from widthtune.data.tables.table import Column, truth
from widthtune.data.tables.targets import is_number
from widthtune.data.tables.values import Place, Read, listed_tags, read_values
from widthtune.errors import WidthtuneError


def values_of(rows: Rows, target: Kind, place: Place, known: Sequence[str], held_out: bool) -> Read:
    """`known` are the names in the training data, if these rows are `held_out`."""
    text = cache(lambda value: "NA" if value is None else str(value))
    lists = [label if isinstance(label, list) else [label] for label in rows.plain]
    cells = {text(value) for values in lists for value in values}
    if held_out and all(map(is_missing, cells)):
        return Read(target, known, [None] * len(lists), [])
    in_lists = any(isinstance(label, list) for label in rows.plain)
    width = max(map(len, lists), default=0)
    if target == "tags" and (in_lists or rows.names) and not _are_marks(rows, cells, known, width):
        return _listed(rows, lists)
    lists = [[None] * width if values in ([], [None]) else values for values in lists]
    if any(len(values) < width for values in lists):
        raise WidthtuneError(
            "The images have different counts of numbers. Give each as many, with NaN for a "
            "missing one; or, if they are tags, pass --target tags."
        )
    if width == 1 and rows.names and all(map(is_number, map(str, rows.names))):
        called = dict(enumerate(rows.names))  # as classes called 10, 20 and 40
        lists = [[called.get(value)] for (value,) in lists]
    given = (rows.headings, rows.names if width > 1 else None, known, [target])
    names = next((names for names in given if names and len(names) == width), range(width))
    columns = [
        Column(str(name), tuple(map(text, column)))
        for name, column in zip(names, zip(*lists, strict=True), strict=True)
    ]
    return read_values(columns, target, place, known=known)


def _are_marks(rows: Rows, cells: set[str], known: Sequence[str], width: int) -> bool:
    """Whether each row has a 0 or a 1 for every tag, and does not list the tags that it has."""
    if rows.listing or not all(is_missing(cell) or truth(cell) is not None for cell in cells):
        return False
    return len(known) == width if known else width > 1 or not rows.names


def _listed(rows: Rows, lists: Sequence[Sequence[Any]]) -> Read:
    names = () if rows.headings[1:] else rows.names or ()  # of ids, and not of columns
    called = {str(number): str(name) for number, name in enumerate(names)}
    tags: list[Values | None] = []
    for values in lists:
        texts = [canonical(value) for value in values if not is_missing(value)]
        tags.append({called.get(tag, tag): 1.0 for tag in texts} if texts or not values else None)
    read = listed_tags(tags)
    return replace(read, names=list(dict.fromkeys([*called.values(), *read.names])))
