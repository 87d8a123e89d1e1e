"""Which of the files in a folder are tables of its images."""

from widthtune.data.listing import folder_of, last_part, stem_of
from widthtune.data.tables import EXTENSIONS
from widthtune.data.tables.finder import Finder
from widthtune.data.tables.parsing import read_table
from widthtune.data.tables.table import Table
from widthtune.data.words import HELD_OUT, split_in
from widthtune.errors import WidthtuneError, some

_NOT_READ = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".parquet", ".mat")


def find_tables(find: Finder, encoding: str | None) -> tuple[list[Table], list[str]]:
    """The tables that name images, and notes on the others."""
    listing = find.listing
    names = [name for name in listing.others if name.lower().endswith(EXTENSIONS + _NOT_READ)]
    stems = set(map(stem_of, listing.images)) if names else set()
    names = [name for name in names if stem_of(name) not in stems]  # each tells of one image
    read = {name: read_table(name, find, encoding) for name in filter(_may_be_table, names)}
    tables = [table for table in read.values() if table and not _only_counts(table, find)]
    used, notes = {table.name for table in tables}, []
    if idle := [name for name in read if name not in used]:
        notes.append(f"Not used, as no column names the images: {some(idle)}.")
    if foreign := [name for name in names if name.lower().endswith(_NOT_READ)]:
        notes.append(f"Not read: {some(foreign, 3)}. To use its labels, save it as CSV.")
    return tables, notes


def given_tables(
    name: str, find: Finder, encoding: str | None, alone: bool
) -> tuple[list[Table], list[str]]:
    """The user's table and, unless it is to stand `alone`, the `test.csv` beside a `train.csv`."""
    if not (table := read_table(name, find, encoding)):
        raise WidthtuneError(
            f"{name} names no image in {find.listing.root}. Put it beside or above the images, "
            "which must be of a kind that is read, such as JPEG, PNG or TIFF."
        )
    split = split_in(stem_of(name))
    if alone or split in HELD_OUT:
        return [table], []
    beside = (n for n in find.listing.others if folder_of(n) == folder_of(name) and n != name)
    splits = {n: split_in(stem_of(n)) for n in beside if _may_be_table(n)}
    if split == "train":
        held_out = (read_table(n, find, encoding) for n in splits if splits[n] in HELD_OUT)
        return [table, *filter(None, held_out)], []
    if others := [n for n in splits if splits[n] in HELD_OUT or "split" in last_part(n).lower()]:
        return [table], [f"Not used: {some(others)}. To use it too, give the folder as --data."]
    return [table], []


def _may_be_table(name: str) -> bool:
    """A text file is one only by its name. Kaggle's sample submission has made-up labels."""
    file = last_part(name).lower()
    if "submission" in file or "prediction" in file:
        return False
    if file.endswith(".txt"):
        return bool(split_in(stem_of(name))) or "split" in file or file == "labels.txt"
    return file.endswith(EXTENSIONS)


def _only_counts(table: Table, find: Finder) -> bool:
    """A list of classes or epochs has numbers that may pass for the names of numbered images."""
    rows = len(table.lines)
    return (
        not table.split
        and rows < len(find.listing.images) / 2
        and all(map(str.isdecimal, table.images.cells))
        and any(len(column.values) == rows for column in table.columns)
    )
