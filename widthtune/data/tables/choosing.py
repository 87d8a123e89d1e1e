"""Whether the classes are the folders or a column, and which column."""

from collections import defaultdict
from collections.abc import Sequence

from widthtune.data.labels import canonical, is_missing
from widthtune.data.listing import last_part
from widthtune.data.reading import Reading
from widthtune.data.source import FOLDER
from widthtune.data.tables import label_column
from widthtune.data.tables.joining import Rows
from widthtune.data.tables.label_column import Candidate, Sign, same_classes
from widthtune.data.tables.table import truth
from widthtune.data.tables.targets import is_number
from widthtune.data.words import HELD_OUT
from widthtune.errors import WidthtuneError, for_shell, some

Pairs = list[tuple[str, str]]  # an image's label in a column, and its folder


def choose_labels(
    tables: Sequence[Rows], folders: Reading | None, given: bool
) -> dict[Rows, Candidate]:
    """The labels of each table that has some, the training table first; none if folders win.

    With `given`, the user has named the table and not its folder.
    """
    tables = [rows for rows in tables if rows.candidates]
    if not tables:
        return {}
    best = max(rows.candidates[0].sign for rows in tables)
    leading = [rows for rows in tables if rows.candidates[0].sign == best]
    if any(_is_called_labels(rows) or rows.table.split == "train" for rows in leading):
        leading = [rows for rows in leading if rows.table.split or _is_called_labels(rows)]
    if folders and len(set(folders.labels.values())) > 1:
        if best == Sign.NOTHING_ELSE:
            return {}
        if best < Sign.NAMED and not given and _folders_win(leading, folders, best):
            return {}
    first = min(leading, key=lambda rows: rows.table.split in HELD_OUT)
    chosen = {first: (candidate := _the_one(first, first.candidates))}
    for rows in tables:
        if rows is not first and (rows in leading or rows.table.split):
            found = (
                label_column.given(rows.table, candidate.heading)
                or label_column.repeating(rows.table.columns, candidate.classes)
                or (rows.candidates if rows in leading and best >= Sign.HEADING else [])
            )
            if found:
                own = rows.candidates if len(candidate.columns) > 1 and rows in leading else found
                chosen[rows] = _the_one(rows, own if len(own) == 1 else found)
    return chosen


def _is_called_labels(rows: Rows) -> bool:
    return not rows.table.split and "label" in last_part(rows.table.name).lower()


def _the_one(rows: Rows, found: Sequence[Candidate]) -> Candidate:
    if len(found) < 2:
        return found[0]
    for column in (c.columns[0] for c in found):
        odd = [row for row, cell in enumerate(column.cells) if truth(cell) is None]
        if not column.truths and len(odd) < len(column.cells) / 10:
            raise WidthtuneError(
                f"{rows.table.place(odd[0])}: column {column.heading} has {column.cells[odd[0]]!r} "
                "among 0 and 1. Mend it, or name the column of labels with --label."
            )
    raise WidthtuneError(
        f"{rows.table.name} has several columns that may be the label "
        f"({some((c.heading for c in found), 20)}). Name one with --label, or several "
        "tags or numbers with --label a,b."
    )


def _folders_win(tables: Sequence[Rows], folders: Reading, sign: Sign) -> bool:
    """Refuses where the folders and a column are both likely to be the classes."""
    columns: dict[str, Pairs] = defaultdict(list)
    for rows in tables:
        for candidate in rows.candidates:
            cells = candidate.cells(rows.table)
            names = {cell: canonical(cell) for cell in set(cells) if not is_missing(cell)}
            columns[candidate.heading] += [
                (names[cell], folders.labels[file])
                for file, cell in zip(rows.files, cells, strict=True)
                if file in folders.labels and cell in names
            ]
    columns = {heading: pairs for heading, pairs in columns.items() if pairs}
    few = max(map(len, columns.values()), default=0) < len(folders.files("train")) / 2
    sure = sign == Sign.HEADING and not few
    for pairs in columns.values():
        if all(label.casefold() == folder.casefold() for label, folder in set(pairs)):
            return True
        labels, theirs = zip(*pairs, strict=True)
        if same_classes(labels, theirs):  # only the names differ, and a number says less
            return not sure or len(columns) > 1 or all(map(is_number, set(labels)))
    if sure and not any(_may_be_either(heading, pairs) for heading, pairs in columns.items()):
        return False
    if sign < Sign.HEADING and not any(map(_is_called_labels, tables)):
        columns = {h: pairs for h, pairs in columns.items() if not few and _may_be_classes(pairs)}
    if not columns:
        return True
    heading, pairs = next(iter(columns.items()))
    raise WidthtuneError(
        f"The classes may be the folders ({some(sorted(set(folders.labels.values())), 4)}): then "
        f"pass --label {FOLDER}. Or they are in {tables[0].table.name}, whose column {heading} "
        f"says otherwise ({some(sorted({label for label, _ in pairs}), 4)}): then pass --label "
        f"{for_shell(heading)}."
    )


def _may_be_classes(pairs: Pairs) -> bool:
    return 1 < len({label for label, _ in pairs}) <= len(pairs) / 2


def _may_be_either(heading: str, pairs: Pairs) -> bool:
    """The column corrects the folders or, as `breed` does `cat` and `dog`, divides them."""
    labels, folders = ({name.casefold() for name in side} for side in zip(*set(pairs), strict=True))
    plain = any(word in heading.casefold() for word in ("label", "class", "target"))
    nested = len(set(pairs)) == max(len(labels), len(folders))
    return len(labels & folders) > len(folders) / 2 or (nested and not plain)
