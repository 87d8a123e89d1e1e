"""What the tables in a folder say of each image, where that is tags or numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import isnan

from widthtune.data.labels import is_missing
from widthtune.data.source import Kind, SkippedFile, Values, as_label
from widthtune.data.tables.finder import Finder
from widthtune.data.tables.joining import Rows
from widthtune.data.tables.label_column import MOST_SEVERAL, Candidate
from widthtune.data.tables.table import Column
from widthtune.data.tables.values import Read, read_values
from widthtune.data.words import HELD_OUT
from widthtune.errors import WidthtuneError, some


def join_values(
    chosen: Mapping[Rows, Candidate], find: Finder, target: Kind, known: Sequence[str]
) -> tuple[dict[str, Values], list[SkippedFile], Read]:
    """Each file's values; the rows that give none; and their names, with notes."""
    places = [(rows, row) for rows, c in chosen.items() for row in _labelled(rows, c, find)]
    first, candidate = next(iter(chosen.items()))
    for rows, other in chosen.items():
        if len(other.columns) != len(candidate.columns):
            raise WidthtuneError(
                f"{first.table.name} has labels in {candidate.heading}, and {rows.table.name} in "
                f"{other.heading}. Give them the same columns, or name these with --label."
            )
        texts = (text for column in other.columns for text in (column.heading, *column.values))
        rows.table.check_decoded(texts)
    # The tables are read as one, so that a separator or a decimal mark means the same in each.
    columns = []
    for column in candidate.columns:
        own = {rows: _like(column, other, rows) for rows, other in chosen.items()}
        columns.append(Column(column.heading, tuple(own[rows].cells[row] for rows, row in places)))

    def place(index: int) -> str:
        return places[index][0].table.place(places[index][1])

    read = read_values(columns, target, place, first.table.separator == ";", known)
    values: dict[str, Values] = {}
    skipped, torn = [], {}
    for index, ((rows, row), said) in enumerate(zip(places, read.rows, strict=True)):
        if said is None:
            skipped.append(SkippedFile(rows.files[row], f"no label ({place(index)})"))
        elif (earlier := values.setdefault(rows.files[row], said)) is not said:
            both = (name for name in said.keys() & earlier.keys() if said[name] != earlier[name])
            if any(not isnan(said[name] + earlier[name]) for name in both):
                torn[rows.files[row]] = some(map(as_label, (earlier, said)))
            values[rows.files[row]] = {**said, **{k: v for k, v in earlier.items() if v == v}}
    if len(torn) > MOST_SEVERAL * len(values) + 1:
        file, found = next(iter(torn.items()))
        raise WidthtuneError(
            f"{len(torn):,} images have several rows with different numbers, such as {file}: "
            f"{found}. Keep one row for each image or, if these are tags, pass --target tags."
        )
    skipped += [SkippedFile(file, f"several labels: {found}") for file, found in torn.items()]
    values = {file: said for file, said in values.items() if file not in torn}
    return values, skipped, replace(read, rows=())


def _like(column: Column, other: Candidate, rows: Rows) -> Column:
    found = other.columns[0] if len(other.columns) == 1 else rows.table.column(column.heading)
    if found is None:
        raise WidthtuneError(f"{rows.table.name} has no column {column.heading}. Add it.")
    return found


def _labelled(rows: Rows, candidate: Candidate, find: Finder) -> list[int]:
    """A held-out split whose cells are all empty has no labels, which is not to have no tags."""
    labelled = {
        split
        for column in candidate.columns
        for split, cell in set(zip(rows.splits, column.cells, strict=True))
        if not is_missing(cell)
    }
    return [
        row
        for row, (file, split) in enumerate(zip(rows.files, rows.splits, strict=True))
        if file not in find.masks and (split in labelled or split not in HELD_OUT)
    ]
