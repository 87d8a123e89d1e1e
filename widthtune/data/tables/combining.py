"""One reading from what the tables and the folders each say."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from os.path import commonprefix

from widthtune.data.labels import canonical, is_missing
from widthtune.data.listing import Listing, folder_of, last_part
from widthtune.data.reading import NO_SPLIT, Reading
from widthtune.data.source import Kind, SkippedFile, Values, as_label
from widthtune.data.tables import label_column
from widthtune.data.tables.finder import Finder
from widthtune.data.tables.joining import Rows, join_labels, join_splits, target_of, unusable
from widthtune.data.tables.joining_values import join_values
from widthtune.data.tables.label_column import Candidate, Sign
from widthtune.data.tables.targets import guessed
from widthtune.data.words import HELD_OUT, plain_split, split_of
from widthtune.errors import WidthtuneError, some


def by_tables(
    tables: Sequence[Rows],
    chosen: dict[Rows, Candidate],
    find: Finder,
    given: Kind | None,
    known: Sequence[str],
) -> Reading:
    """The labels are in the `chosen` columns, and of the `given` kind whatever they look like.

    `known` are the training data's tags or numbers, if these tables are read apart from it.
    """
    rows, candidate = next(iter(chosen.items()))
    if len(absent := rows.table.absent) > len(rows.files):
        raise WidthtuneError(
            f"{len(absent):,} of {len(absent) + len(rows.files):,} rows in {rows.table.name} can't "
            f"be used, such as {absent[0][1]!r} in line {absent[0][0]}: not found. Put the table "
            "beside or above its images."
        )
    target, values, outputs = given or target_of(chosen), dict[str, Values](), known
    if target == "class":
        labels, unlabelled, notes = join_labels(chosen, find, forced=bool(given))
    else:
        values, unlabelled, read = join_values(chosen, find, target, known)
        labels, outputs = {file: as_label(said) for file, said in values.items()}, read.names
        notes = [*([] if given else [guessed(target)]), *read.notes]
    if not labels:
        raise WidthtuneError(
            f"{rows.table.name} has no labels in column {candidate.heading}. Fill it in, or name "
            "another with --label."
        )
    by_folder = _folder_splits(find.listing, labels)
    named, classes = {file for rows in tables for file in rows.files}, set(labels.values())
    held_out = [file for file, split in by_folder.items() if split in HELD_OUT]
    if target == "class" and named.isdisjoint(held_out):
        in_class = ((f, last_part(folder_of(f))) for f in held_out if f not in find.masks)
        labels |= {file: folder for file, folder in in_class if folder in classes}
    splits, repeated = _splits(tables, labels, by_folder)
    names = some(rows.table.name for rows in chosen)
    columns = some(column.heading for column in candidate.columns)
    return Reading(
        find.listing,
        {file: labels[file] for file in sorted(sorted(labels), key=labels.__getitem__)},
        splits,
        skipped=[*unusable(tables, find), *unlabelled, *repeated],
        notes=[f"The labels are from {names} ({columns}).", *notes],
        otherwise=f"not in {names}",
        target=target,
        names=outputs,
        values=values,
    )


def by_folders(tables: Sequence[Rows], folders: Reading, find: Finder, given: bool) -> Reading:
    """The tables may still give the split, and label held-out images that lie in one folder.

    A table that was `given` as the data also says which images to use.
    """
    labels, classes = dict(folders.labels), set(folders.labels.values())
    names = some(rows.table.name for rows in tables)
    if given:
        named = {file for rows in tables for file in rows.files}
        labels = {file: label for file, label in labels.items() if file in named}
        folders = replace(folders, otherwise=f"not in {names}")
    for rows in tables:
        headed = [c for c in rows.candidates if c.sign >= Sign.HEADING and c.classes & classes]
        for candidate in (headed or label_column.repeating(rows.table.columns, classes))[:1]:
            cells = candidate.cells(rows.table)
            for file, split, cell in zip(rows.files, rows.splits, cells, strict=True):
                held_out = (split or folders.splits.get(file)) in HELD_OUT
                if held_out and file not in find.masks and not is_missing(cell):
                    labels.setdefault(file, canonical(cell))
    splits, repeated = _splits(tables, labels, folders.splits)
    skipped = list(dict.fromkeys([*folders.skipped, *unusable(tables, find), *repeated]))
    reading = replace(folders, labels=labels, splits=splits, skipped=skipped)
    notes = list(folders.notes)
    if reading.held_out() != folders.held_out():
        notes.append(f"The classes are the folders, and the split is from {names}.")
    elif any(rows.candidates for rows in tables):
        notes.append(f"The classes are the folders; --label takes them from a column of {names}.")
    return replace(reading, notes=notes)


def _splits(
    tables: Sequence[Rows], labels: Mapping[str, str], by_folder: Mapping[str, str]
) -> tuple[dict[str, str], list[SkippedFile]]:
    """Where the tables hold nothing out, the folders may."""
    stated, repeated = join_splits(tables)
    present = set(stated.values())
    if present.isdisjoint(HELD_OUT):
        return {**by_folder, **{f: s for f, s in stated.items() if s == NO_SPLIT}}, repeated
    splits = {**by_folder, **stated}
    if "train" in present:
        splits |= {file: NO_SPLIT for file in labels if file not in splits}
    return splits, repeated


def _outside(listing: Listing, files: Collection[str]) -> dict[str, list[str]]:
    """Files elsewhere that a table names, by their folder less the part that they all share."""
    outside = set(files).difference(listing.images)
    shared = folder_of(commonprefix(list(outside)))  # noqa: RUF071
    folders = defaultdict(list)
    for file in outside:
        folders[folder_of(file).removeprefix(shared)].append(file)
    return folders


def _folder_splits(listing: Listing, labels: Mapping[str, str]) -> dict[str, str]:
    """Splits by the folders that the images lie in. `blood_test` may be a class."""
    folders = listing.folders | _outside(listing, labels)
    parts = {part for folder in folders for part in folder.split("/")}
    roles = {part: split for part in parts if (split := split_of(part))}
    if not roles:
        return {}
    inside, homes = defaultdict(set), defaultdict(list)
    for folder, label in {(folder_of(file), label) for file, label in labels.items()}:
        homes[label].append(folder.split("/"))
        for part in folder.split("/"):
            inside[part].add(label)
    for part in [part for part in roles if len(inside[part]) == 1]:
        if all(part in home for home in homes[min(inside[part])]):
            del roles[part]  # it holds one whole class and no other
    if "train" not in roles.values():
        roles = {part: split for part, split in roles.items() if plain_split(part)}
    splits: dict[str, str] = {}
    for folder, images in folders.items():
        if found := [part for part in folder.split("/") if part in roles]:
            splits |= dict.fromkeys(images, roles[next(filter(plain_split, found), found[0])])
    return splits
