"""Which of a table's columns may hold the labels."""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from widthtune.data.labels import canonical
from widthtune.data.listing import is_image
from widthtune.data.source import Kind
from widthtune.data.tables import group_column
from widthtune.data.tables.table import Column, Table
from widthtune.data.tables.targets import are_measurements, is_number
from widthtune.data.tables.values import holds_numbers, kind_of_columns
from widthtune.data.words import LABEL_WORDS, words
from widthtune.errors import WidthtuneError, some

SEVERAL = "\0several"  # in place of a label, where a row marks more than one class
MOST_SEVERAL = 0.02  # a larger share of such rows is no slip: the labels are tags
MOST_UNMARKED = 0.25
_EXACT = {word + end for word in LABEL_WORDS for end in ("", "s", "es", "name")} | {"categories"}
_ABOUT_THE_FILE = {
    *("id", "index", "idx", "unnamed", "width", "height", "size", "bytes", "channels", "format"),
    *("date", "time", "timestamp", "url", "link", "licence", "license", "author", "photographer"),
    *("source", "camera", "hash", "md", "sha", "note", "notes", "comment", "comments", "remarks"),
    *("confidence", "prob", "probability", "annotator", "by", "caption", "description"),
    *("xmin", "xmax", "ymin", "ymax", "pred", "predicted", "prediction"),
}


class Sign(IntEnum):
    """What speaks for a column, from least to most."""

    NOTHING_ELSE = 0
    LEFT_OVER = 1
    HEADING = 2
    NAMED = 3


@dataclass(frozen=True, eq=False)
class Candidate:
    """One column of labels, or one for each class, tag or number."""

    columns: Sequence[Column]
    sign: Sign

    @property
    def heading(self) -> str:
        return ",".join(column.heading for column in self.columns)

    @property
    def classes(self) -> set[str]:
        if len(self.columns) == 1:
            return set(map(canonical, self.columns[0].values))
        return {column.heading for column in self.columns}

    @cached_property
    def kind(self) -> Kind:
        """Of several columns. What one column holds depends on the other tables too."""
        if not all(column.truths for column in self.columns):
            return kind_of_columns(self.columns)
        marks = [sum(row) for row in self._marks()]
        several, none = sum(count > 1 for count in marks) / len(marks), marks.count(0) / len(marks)
        one_each = several <= MOST_SEVERAL and (none <= MOST_UNMARKED or none == 1)
        return "class" if one_each else "tags"

    def _marks(self) -> list[tuple[bool, ...]]:
        return list(zip(*(column.truths or () for column in self.columns), strict=True))

    def cells(self, table: Table) -> Sequence[str]:
        """Each row's class, even if the labels look like something else."""
        if len(self.columns) == 1:
            return self.columns[0].cells
        if odd := [column.heading for column in self.columns if not column.truths]:
            raise WidthtuneError(
                f"In {table.name}, {some(odd)} must hold 0 and 1 to be a column for each class. "
                "Name one column with --label, or pass --target tags or --target number."
            )
        headings, rows = [column.heading for column in self.columns], self._marks()
        marked = {
            row: [h for h, mark in zip(headings, row, strict=True) if mark] for row in set(rows)
        }
        if self.kind == "class":
            names = {row: SEVERAL if found[1:] else "".join(found) for row, found in marked.items()}
        else:
            names = {row: " + ".join(found) or "none" for row, found in marked.items()}
        return [names[row] for row in rows]


def given(table: Table, heading: str) -> list[Candidate]:
    """`--label dx`, or `--label cat,dog,bird` for a column to each class, tag or number."""
    if column := table.column(heading):
        return [Candidate([column], Sign.NAMED)]
    columns = [table.column(part) for part in heading.split(",")]
    found = [column for column in columns if column]
    return [Candidate(found, Sign.NAMED)] if len(found) == len(columns) else []


def candidates_for(target: str | None, free: Sequence[Column]) -> list[Candidate]:
    """As `candidates`, with what the user's `--target` says of where to look."""
    if target == "number":
        numbers = list(filter(holds_numbers, free))
        found = candidates([column for column in numbers if not column.truths] or numbers)
        columns = [column for candidate in found for column in candidate.columns]
        return [Candidate(columns, found[0].sign)] if found else candidates(free)
    found = candidates(free)
    if target == "tags":
        if headed := [column for column in free if {"tag", "tags"} & set(words(column.heading))]:
            return [Candidate(headed, Sign.HEADING)]
        found = [candidate for candidate in found if candidate.columns[1:]] or found
    return found


def candidates(free: Sequence[Column]) -> list[Candidate]:
    """The best that `free` has. More than one is a choice for the user."""
    exact = [column for column in free if "".join(words(column.heading)) in _EXACT]
    filled = [c for c in free if any(c.cells) and not all(map(is_image, c.values[:5] or [""]))]
    open_ = [c for c in filled if not _is_beside_the_point(c)]
    marks = [column for column in open_ if column.truths]
    one_hot = len(marks) > 1 and _mark_one_each(marks)
    if exact and not (one_hot and set(exact) < set(marks) and len(marks) > 2):
        first = [column for column in exact if words(column.heading)[0].startswith("label")]
        return _distinct(first or exact, Sign.HEADING)
    loose = [c for c in open_ if any(word in c.heading.casefold() for word in LABEL_WORDS)]
    if len(headed := [column for column in loose if column in marks]) > 1:
        return [Candidate(marks if one_hot else headed, Sign.HEADING)]
    if loose and not (one_hot and set(loose) <= set(marks)):
        return _distinct(loose, Sign.HEADING)
    varied = [column for column in open_ if len(column.values) > 1] or open_
    if len(marks) > 1:
        others = _distinct([column for column in varied if column not in marks], Sign.LEFT_OVER)
        return [Candidate(marks, Sign.HEADING if one_hot else Sign.LEFT_OVER), *others]
    if varied:
        return _distinct(varied, Sign.LEFT_OVER)
    last = [c for c in filled if not group_column.is_id(c.heading) and not _counts_rows(c)]
    return _distinct(last, Sign.NOTHING_ELSE)


def repeating(columns: Sequence[Column], classes: Set[str]) -> list[Candidate]:
    """The first column that holds the names of known classes, whatever its heading."""
    for column in columns:
        if len(column.values) <= 2 * len(classes):
            known = [value for value in column.values if value in classes and not is_number(value)]
            if len(known) > len(column.values) / 2:
                return [Candidate([column], Sign.LEFT_OVER)]
    return []


def _is_beside_the_point(column: Column) -> bool:
    said = [word for word in words(column.heading) if not word.isdigit()]
    about_the_file = _ABOUT_THE_FILE & {*said[:1], *said[-1:]}
    if set(said) & set(LABEL_WORDS):
        return bool(about_the_file - {"id", "index", "idx"})
    is_group = group_column.rank(column.heading) is not None
    # A column of 0 and 1 that is headed `camera` or `person` is a class among others.
    return ((bool(about_the_file) or is_group) and not column.truths) or _counts_rows(column)


def _counts_rows(column: Column) -> bool:
    cells = column.cells
    return any(all(cell == str(n) for n, cell in enumerate(cells, first)) for first in (0, 1))


def _mark_one_each(marks: Sequence[Column]) -> bool:
    rows = list(zip(*(column.truths or () for column in marks), strict=True))
    return sum(sum(row) == 1 for row in rows) >= (1 - MOST_UNMARKED) * len(rows)


def _distinct(columns: Sequence[Column], sign: Sign) -> list[Candidate]:
    """`class_id` and `class_name` say the same, so the names stand for both."""
    kept: list[Column] = []
    for column in sorted(columns, key=lambda c: all(map(is_number, c.values))):
        alike = (other for other in kept if same_classes(column.cells, other.cells))
        if all(_is_measured(column) and _is_measured(other) for other in alike):
            kept.append(column)
    return [Candidate([column], sign) for column in columns if column in kept]


def _is_measured(column: Column) -> bool:
    """Two measurements that never repeat tell the rows apart alike, and still differ."""
    return are_measurements(column.heading, Counter(column.cells))


def same_classes(these: Sequence[str], those: Sequence[str]) -> bool:
    """Whether they differ only in what the classes are called."""
    return len(set(these)) == len(set(those)) == len(set(zip(these, those, strict=True)))
