"""What was read from the user's data."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from widthtune.data.source import Kind, SkippedFile
from widthtune.records import FORMAT, plain


@dataclass(frozen=True)
class Spread:
    """Of one number over the training images, in the user's units."""

    least: float
    most: float
    mean: float
    std: float

    @classmethod
    def of(cls, values: np.ndarray) -> Spread:
        known = values[~np.isnan(values)].astype(float)
        figures = known.min(), known.max(), known.mean(), known.std()
        return cls(*(float(f"{figure:.7g}") for figure in figures))  # as many as float32 has


@dataclass(frozen=True)
class Summary:
    """With `sampled`, files outside the sample are counted but not checked.

    For tags and numbers, `classes` are their names, and the counts are of images that have each.
    """

    name: str
    classes: tuple[str, ...]
    train_counts: tuple[int, ...]
    val_counts: tuple[int, ...]
    short_sides: tuple[int, int, int]  # least, median, most
    aspect: float  # the median of long side over short
    duplicates: int
    skipped_files: tuple[SkippedFile, ...]
    notes: tuple[str, ...]
    sampled: int | None = None
    target: Kind = "class"
    duplicate_files: tuple[tuple[str, ...], ...] = ()  # each set has equal pixels
    near_copy_files: tuple[tuple[str, ...], ...] = ()
    # In the user's own split: a validation image, and a training image that it nearly copies.
    near_copies_across: tuple[tuple[str, str], ...] = ()
    shape: tuple[int, int] | None = None  # the usual height and width
    totals: tuple[int, int] | None = None  # of images, where the counts do not add up to that
    spreads: tuple[Spread, ...] = ()  # one for each number

    @property
    def train(self) -> int:
        return self.totals[0] if self.totals else sum(self.train_counts)

    @property
    def val(self) -> int:
        return self.totals[1] if self.totals else sum(self.val_counts)

    @property
    def near_copies(self) -> int:
        return sum(len(names) - 1 for names in self.near_copy_files)

    def to_dict(self) -> dict[str, Any]:
        counts = {"train": self.train, "val": self.val, "skipped": len(self.skipped_files)}
        return {"format": FORMAT, **counts, "near_copies": self.near_copies, **plain(self)}


def copy_sets(
    names: Sequence[str], rows: np.ndarray, numbers: np.ndarray
) -> tuple[tuple[str, ...], ...]:
    """The names of those `rows` that share their number with another, set by set."""
    sets = defaultdict(list)
    for row, number in zip(rows.tolist(), numbers[rows].tolist(), strict=True):
        sets[number].append(names[row])
    return tuple(tuple(members) for members in sets.values() if len(members) > 1)


def copies_across(
    names: Sequence[str], train: np.ndarray, val: np.ndarray, numbers: np.ndarray
) -> tuple[tuple[str, str], ...]:
    trained = dict(zip(numbers[train].tolist(), train.tolist(), strict=True))
    return tuple(
        (names[row], names[trained[numbers[row]]]) for row in val if numbers[row] in trained
    )
