"""Read a folder by its subfolders, its tables, or both."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from widthtune.data.folders import group_folders, read_folders
from widthtune.data.listing import list_files
from widthtune.data.masks import find_masks
from widthtune.data.reading import Reading
from widthtune.data.source import FOLDER, NO_GROUP, Kind, as_label
from widthtune.data.tables import group_column, label_column
from widthtune.data.tables.choosing import choose_labels
from widthtune.data.tables.combining import by_folders, by_tables
from widthtune.data.tables.discovery import find_tables, given_tables
from widthtune.data.tables.finder import Finder
from widthtune.data.tables.joining import Rows, match_rows
from widthtune.data.tables.label_column import Candidate
from widthtune.data.tables.table import Column, Table
from widthtune.data.tables.values import read_values
from widthtune.errors import WidthtuneError, some
from widthtune.settings import ReadOptions

_BESIDE_IMAGES = re.compile(r"meta(data)?|annotations?|labels?|splits?|lists?|csvs?|tables?", re.I)


def read_path(
    path: Path, name: str, options: ReadOptions, part: str | None = None, known: Sequence[str] = ()
) -> Reading:
    """`path` is a folder or a table. `part` is `train` or `val` if the other is given apart.

    For `val`, `known` are the names of training's tags or numbers.
    """
    given = not path.is_dir()
    listing = list_files(path.parent if given else path)
    if given and not listing.images and _BESIDE_IMAGES.fullmatch(path.parent.name):
        listing = list_files(path.parents[1])
    find = Finder(listing, find_masks(listing))
    if given:
        table = path.relative_to(listing.root).as_posix()
        tables, notes = given_tables(table, find, options.encoding, alone=part is not None)
    else:
        tables, notes = find_tables(find, options.encoding)
    if part == "val":
        options = _for_validation(tables, options)
    by_folder = _is(options.label, FOLDER) and not any(t.column(FOLDER) for t in tables)
    check_options(name, tables, replace(options, label=None) if by_folder else options)

    folders, fault = None, ""
    try:
        folders = read_folders(listing, find.masks, name, by_folder)
    except WidthtuneError as error:
        fault = str(error)
    matched = [match_rows(table, find, options) for table in tables]
    target = cast(Kind | None, options.target)
    rivals = folders if target in (None, "class") else None
    chosen = {} if by_folder else choose_labels(matched, rivals, given)
    if chosen:
        reading = by_tables(matched, chosen, find, target, known)
    elif folders and (
        not tables or by_folder or part == "val" or len(set(folders.labels.values())) > 1
    ):
        reading = by_folders(matched, folders, find, given) if tables else folders
        if target not in (None, "class"):
            reading = _folder_values(reading, target, known)
    else:
        if tables and not by_folder:
            fault = (
                f"{tables[0].name} has no labels, only {_headings(tables[:1])}. Add a column "
                f"headed `label`, or name one with --label. {fault}"
            )
        raise WidthtuneError(" ".join([fault, *notes]).strip())
    groups, said = _groups(matched, reading, options.group, chosen)
    notes += [note for rows in matched for note in rows.notes]
    return replace(reading, groups=groups, notes=[*reading.notes, *notes, *said])


def _folder_values(reading: Reading, target: Kind, known: Sequence[str]) -> Reading:
    """The folders' names are the tags or the numbers, as with grades from 0 to 4."""
    files, column = list(reading.labels), Column(FOLDER, tuple(reading.labels.values()))
    read = read_values([column], target, files.__getitem__, known=known)
    values = {file: row for file, row in zip(files, read.rows, strict=True) if row is not None}
    if not values:
        raise WidthtuneError(
            f"The folders ({some(column.values)}) are no numbers. Leave out --target, or give a "
            "table that has each image's number."
        )
    return replace(
        reading,
        labels={file: as_label(row) for file, row in values.items()},
        notes=[*reading.notes, *read.notes],
        target=target,
        names=read.names,
        values=values,
    )


def _is(option: str | None, word: str) -> bool:
    return option is not None and option.casefold() == word


def _headings(tables: Sequence[Table]) -> str:
    columns = (column for table in tables for column in (table.images, *table.columns))
    return "the columns " + some(dict.fromkeys(column.heading for column in columns), 30)


def _for_validation(tables: Sequence[Table], options: ReadOptions) -> ReadOptions:
    """Training has settled what the labels are, and validation may be laid out otherwise."""
    if options.group and not any(table.column(options.group) for table in tables):
        options = replace(options, group=NO_GROUP)
    if tables:
        return replace(options, target=options.target or "class")
    label = options.label if _is(options.label, FOLDER) else None
    return ReadOptions(label, options.group, target=options.target)


def check_options(name: str, tables: Sequence[Table], options: ReadOptions) -> None:
    label, group = options.label, None if _is(options.group, NO_GROUP) else options.group
    if label is not None and not any(label_column.given(table, label) for table in tables):
        flag = f"--label {label}"
    elif group is not None and not any(table.column(group) for table in tables):
        flag = f"--group {group}"
    elif options.encoding and not tables:
        flag = "--encoding"
    else:
        return
    if not tables:
        raise WidthtuneError(f"{name} has no table that names its images, so leave out {flag}.")
    raise WidthtuneError(
        f"{flag} fits no column of {some(table.name for table in tables)} beside that of the "
        f"images. Choose from {_headings(tables)}."
    )


def _groups(
    tables: Sequence[Rows], reading: Reading, given: str | None, chosen: Mapping[Rows, Candidate]
) -> tuple[dict[str, str], list[str]]:
    if _is(given, NO_GROUP):
        return {}, []
    labels, classes = reading.labels, reading.target == "class"
    # A tag that is called `person` is no group.
    taken = set() if classes else {c for candidate in chosen.values() for c in candidate.columns}
    located = [
        (replace(rows.table, columns=[c for c in rows.table.columns if c not in taken]), rows.files)
        for rows in tables
    ]
    groups, notes = group_column.read_groups(located, labels, given, classes)
    if not notes and (groups := group_folders(labels)):
        alike = f"in one folder such as {next(iter(groups.values()))}"
        notes = [group_column.note(alike, groups, len(labels))]
    return groups, notes
