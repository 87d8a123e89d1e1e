"""Columns of tags or numbers, as what each row says of each name."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isnan, nan

from widthtune.data.labels import canonical, is_missing
from widthtune.data.source import MOST_CLASSES, Kind, Values
from widthtune.data.tables.amounts import is_amount, read_amounts, says_nothing
from widthtune.data.tables.table import Column, truth
from widthtune.data.tables.tags import is_list, read_tags
from widthtune.data.tables.targets import is_number
from widthtune.errors import WidthtuneError, some

MOSTLY = 0.8
_STAND_INS = (-1, -9, -99, -999, -9999)  # that are often written for a missing number
_UNSURE = ("?", "-")

Place = Callable[[int], str]  # where a row is, for a message


@dataclass(frozen=True)
class Read:
    target: Kind
    names: Sequence[str]
    rows: Sequence[Values | None]  # None where nothing is known
    notes: Sequence[str]


def holds_numbers(column: Column) -> bool:
    said = [cell for cell in column.cells[:: 1 + len(column.cells) // 1000] if not is_missing(cell)]
    return bool(said) and sum(map(is_amount, said)) >= MOSTLY * len(said)


def _holds_marks(column: Column) -> bool:
    said = Counter(cell for cell in column.cells if cell not in _UNSURE)
    odd = sum(said[cell] for cell in column.values if truth(cell) is None)
    return odd <= (1 - MOSTLY) * sum(said[cell] for cell in column.values)


def kind_of_columns(columns: Sequence[Column]) -> Kind:
    """Of several columns that are not one for each class."""
    others = [column for column in columns if not column.truths]
    measured = any(truth(v) is None and is_amount(v) for column in others for v in column.values)
    return "number" if measured and all(map(holds_numbers, others)) else "tags"


def read_values(
    columns: Sequence[Column],
    target: Kind,
    place: Place,
    semicolons: bool = False,
    known: Sequence[str] = (),
) -> Read:
    """`known` are the names in the training data, if this is read apart from it."""
    if len(columns) == 1 and (inside := _vectors(columns[0])):
        marks = len(inside) > 2 and all(column.truths for column in inside)
        columns = inside if marks or target == "number" else columns
    if target == "number":
        return _numbers(columns, place, semicolons, known)
    first = columns[0]
    one_tag = first.values and first.truths and (not known or first.heading in known)
    if all(map(_holds_marks, columns)) if columns[1:] else one_tag:
        return _marks(columns, place)
    return _listed(columns, known)


def _vectors(column: Column) -> list[Column]:
    """A column for each place, if the cells are like `[0.5, 2]` or `0 1 0`."""
    rows = {
        cell: re.split(r"[\s,;|]+", (cell[1:-1] if is_list(cell) else cell).strip())
        for cell in column.values
    }
    lengths = {len(row) for row in rows.values()}
    plain = all(
        all(map(is_number, row)) if is_list(cell) else set(row) <= {"0", "1"} and len(row) > 2
        for cell, row in rows.items()
    )
    return [
        Column(str(at), tuple(rows[cell][at] if cell in rows else "" for cell in column.cells))
        for at in range(min(lengths) if plain and len(lengths) == 1 else 0)
    ]


def _cell_place(column: Column, place: Place) -> Callable[[str], str]:
    return lambda cell: f"{place(column.cells.index(cell))}: column {column.heading}"


def _by_row(
    columns: Sequence[Column], meanings: Sequence[dict[str, float]], names: Sequence[str]
) -> list[Values | None]:
    if len(set(names)) < len(names):
        raise WidthtuneError(
            f"Several columns are headed {Counter(names).most_common(1)[0][0]}. Rename one."
        )
    cells = (map(m.__getitem__, column.cells) for column, m in zip(columns, meanings, strict=True))
    return [
        None if all(map(isnan, row)) else dict(zip(names, row, strict=True))
        for row in zip(*cells, strict=True)
    ]


def _numbers(
    columns: Sequence[Column], place: Place, semicolons: bool, known: Sequence[str]
) -> Read:
    meanings = [read_amounts(c.cells, _cell_place(c, place), semicolons) for c in columns]
    notes = []
    for column, amounts in zip(columns, meanings, strict=True):
        if words := [cell for cell in column.values if says_nothing(cell)]:
            notes.append(f"In {column.heading}, taken as missing: {some(map(repr, words))}.")
        negative = {value for value in amounts.values() if value < 0}
        if len(negative) == 1 and min(negative) in _STAND_INS:
            notes.append(
                f"In {column.heading}, the only negative value is {min(negative):g}, which is "
                "taken as a number. If it stands for a missing one, empty those cells."
            )
    names = known if len(known) == len(columns) == 1 else [column.heading for column in columns]
    return Read("number", names, _by_row(columns, meanings, names), notes)


def _marks(columns: Sequence[Column], place: Place) -> Read:
    for column in columns:
        if odd := [v for v in column.values if truth(v) is None and v not in _UNSURE]:
            raise WidthtuneError(
                f"{_cell_place(column, place)(odd[0])} has {odd[0]!r} among 0 and 1. Mend it, or "
                "leave it empty if it is not known."
            )
    cells = {cell for column in columns for cell in set(column.cells)}
    meaning = {cell: nan if (mark := truth(cell)) is None else float(mark) for cell in cells}
    if 0 not in meaning.values():  # then -1 says no, or else only what is present is marked
        no = [cell for cell in cells if canonical(cell) == "-1"] or ["", "-"]
        meaning |= dict.fromkeys(no, 0.0)
    names = [column.heading for column in columns]
    rows = _by_row(columns, [meaning] * len(columns), names)
    marked = [row and {name: mark for name, mark in row.items() if mark} for row in rows]
    return Read("tags", names, marked, [])


def _listed(columns: Sequence[Column], known: Sequence[str]) -> Read:
    tags, merged = read_tags(Counter(cell for column in columns for cell in column.cells), known)
    rows: list[Values | None] = []
    for cells in zip(*(column.cells for column in columns), strict=True):
        found = [listed for cell in cells if (listed := tags[cell]) is not None]
        rows.append({tag: 1.0 for listed in found for tag in listed} if found else None)
    return listed_tags(rows, [f"Read as one tag each: {some(merged)}."] if merged else [])


def listed_tags(rows: Sequence[Values | None], notes: Sequence[str] = ()) -> Read:
    names = in_order({tag for row in rows for tag in row or ()})
    if len(names) > MOST_CLASSES:
        raise WidthtuneError(
            f"There are {len(names):,} tags, and the limit is {MOST_CLASSES:,}. Keep fewer."
        )
    return Read("tags", names, rows, notes)


def in_order(tags: set[str]) -> list[str]:
    return sorted(sorted(tags), key=int) if all(map(str.isdecimal, tags)) else sorted(tags)
