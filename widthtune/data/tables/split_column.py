"""Which of a table's columns gives the split."""

from collections.abc import Mapping, Sequence

from widthtune.data.labels import canonical
from widthtune.data.reading import NO_SPLIT
from widthtune.data.tables.table import Column, Table
from widthtune.data.words import LABEL_WORDS, plain_split, split_of, words
from widthtune.errors import WidthtuneError, some

_SPLIT_HEADINGS = ("split", "splits", "partition", "set", "subset")
_FOLDS = ("fold", "folds", "kfold")
_QUALIFIERS = ("data", "dataset", "cv", "k", "id", "idx", "name", "type", "official", "random")
_SHORT = {"tr": "train", "trn": "train", "va": "val", "te": "test", "tst": "test"}


def _gist(heading: str) -> str:
    """`split` for `train_test_split` or `split_1`, but not for `banana_split`."""
    said = (word for word in words(heading) if word.isalpha() and not plain_split(word))
    return " ".join(word for word in said if word not in _QUALIFIERS)


def _split(cell: str) -> str | None:
    return split_of(cell) or _SHORT.get(cell.casefold())


def read_splits(
    table: Table, free: Sequence[Column]
) -> tuple[list[Column], list[str] | None, list[str]]:
    """The columns that speak of splits, each row's split if they give one, and notes."""
    flags = {c: split for c in free if (split := _flag(c))}
    worded = sorted(filter(_names_splits, free), key=lambda c: words(c.heading) != ["split"])
    folds = [c for c in free if _gist(c.heading) in _FOLDS and c not in worded]
    taken = [*worded, *flags, *folds]
    if filled := [column for column in worded if column.values]:
        notes = [f"The split is that of column {filled[0].heading}."] if filled[1:] else []
        return taken, _by_name(table, filled[0]), notes
    if flags:
        return taken, _by_flags(table, flags), []
    if folds and len(values := folds[0].values) > 1:
        first = min(map(canonical, values), key=lambda value: (len(value), value))
        splits = ["val" if canonical(cell) == first else "train" for cell in folds[0].cells]
        return (
            taken,
            splits,
            [f"Rows whose {folds[0].heading} is {first} validate; the rest train."],
        )
    return taken, None, []


def _names_splits(column: Column) -> bool:
    """`stage` and `dataset` may hold anything, so there the cells decide."""
    said = words(column.heading)
    if _gist(column.heading) in _SPLIT_HEADINGS:
        return True
    if set(said) & set(LABEL_WORDS):
        return False
    values = set(column.cells)
    plain = set(map(plain_split, values)) if len(values) < 20 else set()
    splits = plain - {None}
    likely = {"usage", "phase", "stage", "dataset", *_FOLDS, *_SPLIT_HEADINGS} & set(said)
    return len(splits) > 1 or (bool(splits) and (plain == splits or bool(likely)))


def _by_name(table: Table, column: Column) -> list[str]:
    splits = {value: _split(value) for value in column.values}
    if unknown := [value for value, split in splits.items() if not split]:
        raise WidthtuneError(
            f"In {table.name}, column {column.heading} has {some(map(repr, unknown))}, and there "
            "is no telling which split that is. Write train, val or test there, or give the column "
            "another heading if it is no split."
        )
    # Where only held-out rows are marked, the others are for training.
    blank = NO_SPLIT if "train" in splits.values() else "train"
    return [splits.get(cell) or blank for cell in column.cells]


def _flag(column: Column) -> str | None:
    """The split that `is_valid` or `is_train` marks. `valid` may mean sound; `train`, a vehicle."""
    first, *rest = words(column.heading) or [""]
    if first in ("is", "in", "for"):
        return plain_split(" ".join(rest))
    bare = first not in ("train", "valid") and column.truths is not None
    return plain_split(column.heading) if bare else None


def _by_flags(table: Table, flags: Mapping[Column, str]) -> list[str]:
    marked = set(flags.values())
    rest = "train" if "train" not in marked else "test" if len(marked) == 1 else NO_SPLIT
    splits = [rest] * len(table.lines)
    for column, split in flags.items():
        if (marks := column.truths) is None:
            raise WidthtuneError(
                f"In {table.name}, column {column.heading} has {some(column.values)}. Write "
                "true or false there."
            )
        splits = [split if mark else other for mark, other in zip(marks, splits, strict=True)]
    return splits
