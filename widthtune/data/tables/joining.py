"""What the tables in a folder say of each image, taken together."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from widthtune.data.labels import canonical
from widthtune.data.listing import last_part
from widthtune.data.reading import MASK, UNREAD_KIND
from widthtune.data.source import Kind, SkippedFile
from widthtune.data.tables import label_column
from widthtune.data.tables.finder import Finder
from widthtune.data.tables.label_column import MOST_SEVERAL, SEVERAL, Candidate
from widthtune.data.tables.split_column import read_splits
from widthtune.data.tables.table import Table, locate
from widthtune.data.tables.targets import check_classes, kind_of, missing_among, spellings
from widthtune.data.words import HELD_OUT
from widthtune.errors import WidthtuneError, some
from widthtune.settings import ReadOptions


@dataclass(frozen=True, eq=False)
class Rows:
    """A table, with its rows matched to files and splits."""

    table: Table
    files: Sequence[str]
    splits: Sequence[str | None]
    candidates: Sequence[Candidate]  # for its labels
    notes: Sequence[str]


def match_rows(table: Table, find: Finder, options: ReadOptions) -> Rows:
    named = label_column.given(table, options.label) if options.label else []
    taken = [table.column(options.group), *(column for c in named for column in c.columns)]
    free = [column for column in table.columns if column not in taken]
    of_splits, stated, notes = read_splits(table, free)
    free = [column for column in free if column not in of_splits]
    splits: Sequence[str | None] = stated or [table.split] * len(table.lines)
    found = named if options.label else label_column.candidates_for(options.target, free)
    return Rows(table, locate(table, find, splits), splits, found, notes)


def join_splits(tables: Sequence[Rows]) -> tuple[dict[str, str], list[SkippedFile]]:
    """Each file's split, where a table gives one; and held-out rows that repeat training ones."""
    _check_no_folds(tables)
    splits: dict[str, str] = {}
    skipped = []
    stated = [list(_stated(rows)) for rows in tables]
    for rows in stated:
        splits |= {file: split for _, file, split in rows if split not in HELD_OUT}
    for table, rows in zip(tables, stated, strict=True):
        held = [(row, file, split) for row, file, split in rows if split in HELD_OUT]
        # train.csv may list everything, and val.csv the part of it that is held out.
        carved = len(held) == len(rows) and all(file in splits for _, file, _ in held)
        for row, file, split in held:
            if splits.get(file) == "train" and not carved:
                reason = f"a training image, so kept out of {split} ({table.table.place(row)})"
                skipped.append(SkippedFile(table.table.images.cells[row], reason))
            elif splits.get(file) != "val":
                splits[file] = split
    return splits, skipped


def _stated(rows: Rows) -> Iterator[tuple[int, str, str]]:
    pairs = enumerate(zip(rows.files, rows.splits, strict=True))
    return ((row, file, split) for row, (file, split) in pairs if split)


def _check_no_folds(tables: Sequence[Rows]) -> None:
    """`val1.txt` and `val2.txt` hold out different images."""
    seen: dict[tuple[str, str], tuple[Table, set[str]]] = {}
    for rows in tables:
        for split in set(HELD_OUT) & set(rows.splits):
            files = {file for _, file, stated in _stated(rows) if stated == split}
            first, theirs = seen.setdefault((rows.table.home, split), (rows.table, files))
            if files != theirs:
                raise WidthtuneError(
                    f"{first.name} and {rows.table.name} give different {split} splits. Name the "
                    "table to train on with --data, and any table to validate on with --val."
                )


def _counted(cells: Iterable[Sequence[str]]) -> tuple[Counter[str], set[str], Counter[str]]:
    """The cells as typed, those of them that mark a missing label, and the labels."""
    typed = Counter(cell for column in cells for cell in column)
    missing = missing_among(typed)
    counts = Counter[str]()
    for cell in (cell for cell in typed if cell not in missing and cell != SEVERAL):
        counts[canonical(cell)] += typed[cell]
    return typed, missing, counts


def target_of(chosen: dict[Rows, Candidate]) -> Kind:
    """What the labels are, unless the user says."""
    kinds: list[Kind] = [c.kind for c in chosen.values() if c.columns[1:] and c.kind != "class"]
    if kinds:
        return kinds[0]
    cells = {rows: candidate.cells(rows.table) for rows, candidate in chosen.items()}
    counts, first = _counted(cells.values())[2], next(iter(chosen.values()))
    if len(first.columns) == 1 and (kind := kind_of(first.heading, counts)) != "class":
        return kind
    names = spellings(counts, as_typed=False)[0]
    for rows, column in cells.items():
        if len(set(rows.files)) < len(rows.files):  # there may be a row for each tag
            pairs = {(f, names.get(canonical(c))) for f, c in zip(rows.files, column, strict=True)}
            labels = Counter(file for file, name in pairs if name)
            if sum(count > 1 for count in labels.values()) > MOST_SEVERAL * len(labels) + 1:
                return "tags"
    return "class"


def join_labels(
    chosen: dict[Rows, Candidate], find: Finder, forced: bool
) -> tuple[dict[str, str], list[SkippedFile], list[str]]:
    """Each file's class; the rows that give none; and notes."""
    cells = {rows: candidate.cells(rows.table) for rows, candidate in chosen.items()}
    typed, missing, counts = _counted(cells.values())
    for rows, column in cells.items():
        rows.table.check_decoded(set(column))
    rows, candidate = next(iter(chosen.items()))
    classes, notes = spellings(counts, forced)
    if not forced and len(candidate.columns) == 1:
        where = f"Column {candidate.heading} of {rows.table.name}"
        notes += check_classes(where, counts)
    names = {cell: classes.get(canonical(cell)) for cell in typed if cell not in missing}
    if marks := sorted(missing - {""}):
        notes.append(f"Rows marked {some(marks)} have no label. To make that a class, rename it.")
    labels, skipped = _by_file(cells, names, find, forced)
    return labels, skipped, notes


def _by_file(
    cells: dict[Rows, Sequence[str]], names: dict[str, str | None], find: Finder, forced: bool
) -> tuple[dict[str, str], list[SkippedFile]]:
    labels: dict[str, str] = {}
    skipped: list[SkippedFile] = []
    torn: dict[str, set[str]] = defaultdict(set)
    for rows, column in cells.items():
        earlier = dict(labels)
        # A held-out split with no label at all is noted once, not row by row.
        labelled = {s for s, cell in zip(rows.splits, column, strict=True) if names.get(cell)}
        for row, (file, cell) in enumerate(zip(rows.files, column, strict=True)):
            if file in find.masks:
                continue
            if not (label := names.get(cell)):
                if rows.splits[row] in labelled or rows.splits[row] not in HELD_OUT:
                    reason = "several labels" if cell == SEVERAL else "no label"
                    skipped.append(SkippedFile(file, f"{reason} ({rows.table.place(row)})"))
            elif labels.setdefault(file, label) != label:
                torn[file] |= {label, labels[file]}
                if file in earlier and len(torn) > MOST_SEVERAL * len(labels) + 1:
                    raise WidthtuneError(
                        f"The tables {some(rows.table.name for rows in cells)} give {file} "
                        "different labels. Give the right one as --data."
                    )
    combine = forced and len(torn) > MOST_SEVERAL * len(labels) + 1
    for file, found in torn.items():
        if combine:
            labels[file] = " + ".join(sorted(found))
        else:
            del labels[file]
            skipped.append(SkippedFile(file, f"several labels: {some(sorted(found))}"))
    return labels, skipped


def unusable(tables: Sequence[Rows], find: Finder) -> list[SkippedFile]:
    """Rows whose image is not there, and the masks."""
    others = set(map(last_part, find.listing.others))
    skipped = [SkippedFile(image, MASK) for image in find.listing.images if image in find.masks]
    for rows in tables:
        for line, cell in rows.table.absent:
            reason = UNREAD_KIND if last_part(cell) in others else "not found"
            skipped.append(
                SkippedFile(cell or "a row", f"{reason} ({rows.table.name}, line {line})")
            )
    return skipped
