"""A source, decoded and split: what training and scoring work on."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from widthtune.data import cache
from widthtune.data.decoding import Decoded, array_range, decode_all
from widthtune.data.outputs import known_names, value_array, with_values
from widthtune.data.preprocess import Preprocess
from widthtune.data.ranges import ValueRange
from widthtune.data.sides import Plan, Sides, plan_sides, settle
from widthtune.data.source import MOST_CLASSES, Item, SkippedFile, Source
from widthtune.data.summary import Summary, copies_across, copy_sets
from widthtune.data.survey import Survey, survey_items
from widthtune.errors import WidthtuneError
from widthtune.progress import Progress, silent
from widthtune.settings import Fit
from widthtune.shapes import Size, height_width, same_shape

MOST_UNREADABLE = 0.2
FEW_UNREADABLE = 10


@dataclass(frozen=True)
class Split:
    rows: np.ndarray
    labels: np.ndarray  # N class numbers; for tags and numbers N × K float32, with NaN if unknown

    def shuffled(self, most: int | None = None) -> Split:
        order = np.random.default_rng(0).permutation(len(self.rows))[:most]
        return Split(self.rows[order], self.labels[order])


@dataclass(frozen=True)
class Images:
    pixels: np.ndarray  # images × height × width × channels, mapped from disk
    train: Split
    val: Split
    fit: Fit
    mean: tuple[float, ...]
    std: tuple[float, ...]
    digest: str  # of the content and the labels, wherever the files lie
    summary: Summary
    fingerprints: np.ndarray  # uint64, of each row's content at any resolution and fit
    value_range: ValueRange | None

    def read(self, rows: np.ndarray) -> np.ndarray:
        return cache.read_rows(self.pixels, rows)

    def preprocess(
        self, resolution: Size, mean: tuple[float, ...], std: tuple[float, ...], channels: int
    ) -> Preprocess:
        """The images were cropped or padded to one shape, and serve inputs of that shape only."""
        stored, (height, width) = self.pixels.shape[1:3], height_width(resolution)
        if self.fit != "stretch" and not same_shape(stored, resolution):
            raise WidthtuneError(
                f"An input of {height}x{width} has another shape than {stored[0]}x{stored[1]}, to "
                "which the images were fitted. Give resolutions of one shape."
            )
        return Preprocess(resolution, stored, self.fit, mean, std, channels, self.value_range)


def survey(source: Source, format_1: bool = False) -> Survey:
    if source.target == "class":
        _check_classes(source.name, {item.label for item in source.train})
    return survey_items(source.train, bands=not format_1)


def prepare(
    source: Source,
    resolution: Size,
    fit: Fit = "crop",
    most: tuple[int, int] | None = None,
    progress: Progress = silent,
    *,
    format_1: bool = False,
    trained_on: np.ndarray | None = None,
    like: Preprocess | None = None,
) -> Images:
    """Decode for use at up to `resolution`, taking at `most` so many of each split.

    For a saved model, `like` gives the size, fit and range that it was trained with, and
    `trained_on` the fingerprints that must not validate. `format_1` reads and splits as that did.
    """
    usual = survey(source, format_1)
    size, fit = (like.stored_side, like.fit) if like else (usual.stored_size(resolution), fit)
    if like and usual.channels != len(like.mean):
        raise WidthtuneError(
            f"The images of {source.name} have {usual.channels} channels, and the model was "
            f"trained on {len(like.mean)}. Give data like that which it was trained on."
        )
    plan = plan_sides(source, most, format_1)
    items, shape = [plan.items[row] for row in plan.rows], (*height_width(size), usual.channels)
    given = (like and like.value_range) or array_range(source.train)
    decoded = decode_all(items, shape, fit, given, not (given or format_1), source.cache, progress)
    skipped = _unreadable(source.name, items, decoded.faults)
    sides = settle(plan, decoded, trained_on)

    train_rows = np.flatnonzero((decoded.faults == "") & ~sides.val[plan.rows])
    classes, train, val = _labelled(source, items, train_rows, np.flatnonzero(sides.scored))
    content = hashlib.sha256(repr((shape, fit, classes)).encode())
    for split in (train, val):
        content.update(decoded.digests[split.rows].tobytes() + split.labels.tobytes())
    stride = 1 + min(shape[:2]) // 32
    glimpse = cache.read_rows(decoded.pixels, train.rows[:: 1 + len(train.rows) // 512])
    glimpse = glimpse[:, ::stride, ::stride] / 255
    mean, std = glimpse.mean((0, 1, 2)), np.maximum(glimpse.std((0, 1, 2)), 1 / 255)
    mean, std = (tuple(values.round(4).tolist()) for values in (mean, std))
    summary = _summary(source, plan, decoded, sides, classes, (train, val), skipped)
    summary = replace(summary, shape=usual.shape)
    return Images(
        decoded.pixels,
        train,
        val,
        fit,
        mean,
        std,
        content.hexdigest(),
        summary,
        decoded.fingerprints,
        decoded.value_range,
    )


def _labelled(
    source: Source, items: Sequence[Item], train: np.ndarray, val: np.ndarray
) -> tuple[list[str], Split, Split]:
    """The names of the classes, tags or numbers, and both splits."""
    parts = [[items[row] for row in rows] for rows in (train, val)]
    if source.target == "class":
        present = {item.label for item in parts[0]}
        _check_classes(source.name, present)
        names = [name for name in source.classes or sorted(present) if name in present]
        number = {name: number for number, name in enumerate(names)}
        labels = [np.array([number[item.label] for item in part], np.int64) for part in parts]
    else:
        names = known_names(source, parts[0])
        labels = [value_array(source, part, names) for part in parts]
    return names, Split(train, labels[0]), Split(val, labels[1])


def _check_classes(name: str, classes: set[str]) -> None:
    if len(classes) < 2:
        found = f"only one class, {min(classes)!r}" if classes else "no images"
        raise WidthtuneError(f"{name} has {found}. Put the images in one folder per class.")
    if len(classes) > MOST_CLASSES:
        raise WidthtuneError(
            f"{name} has {len(classes):,} classes, and the limit is {MOST_CLASSES:,}. "
            "Check that the labels are classes, not ids."
        )


def _unreadable(name: str, items: Sequence[Item], faults: np.ndarray) -> list[SkippedFile]:
    skipped = [
        SkippedFile(items[row].name, str(faults[row])) for row in np.flatnonzero(faults).tolist()
    ]
    if len(skipped) > min(max(MOST_UNREADABLE * len(items), FEW_UNREADABLE), len(items) / 2):
        raise WidthtuneError(
            f"{len(skipped):,} of {len(items):,} images in {name} can't be read, such as "
            f"{skipped[0].name} ({skipped[0].reason}). Copy or download them again; in a Git LFS "
            "checkout, run `git lfs pull`."
        )
    return skipped


def _summary(
    source: Source,
    plan: Plan,
    decoded: Decoded,
    sides: Sides,
    classes: Sequence[str],
    splits: tuple[Split, Split],
    skipped: Sequence[SkippedFile],
) -> Summary:
    undecoded = np.delete(np.arange(len(plan.items)), plan.rows)
    counted = [
        [
            plan.items[row]
            for row in (*plan.rows[split.rows], *undecoded[sides.val[undecoded] == held])
        ]
        for split, held in zip(splits, (False, True), strict=True)
    ]
    train, val = (Counter(item.label for item in items) for items in counted)
    notes = [*source.notes, *sides.notes]
    if plan.classes:
        held = {plan.items[row].label for row in np.flatnonzero(sides.val).tolist()}
        if strangers := held - set(classes):
            notes.append(f"Only in validation, so left out: {', '.join(sorted(strangers))}.")
        if unchecked := sorted(set(classes) - {classes[label] for label in splits[1].labels}):
            notes.append(f"Not in validation, so not scored: {', '.join(unchecked)}.")
    readable = np.flatnonzero(decoded.faults == "")
    sizes = np.sort(decoded.sizes[readable])
    least, middle, largest = np.percentile(sizes[:, 0], [0, 50, 100]).astype(int).tolist()
    names = [plan.items[row].name for row in plan.rows]
    distinct = readable[np.sort(np.unique(sides.copies[readable], return_index=True)[1])]
    summary = Summary(
        source.name,
        tuple(classes),
        tuple(train[name] for name in classes),
        tuple(val[name] for name in classes),
        (least, middle, largest),
        float(np.median(sizes[:, 1] / sizes[:, 0])),
        len(readable) - len(distinct),
        (*source.skipped, *skipped),
        tuple(notes),
        len(splits[0].rows) if len(undecoded) else None,
        duplicate_files=copy_sets(names, readable, sides.copies),
        near_copy_files=copy_sets(names, distinct, sides.alike),
        near_copies_across=copies_across(names, splits[0].rows, splits[1].rows, sides.alike),
    )
    if plan.classes:
        return summary
    return with_values(summary, source, counted, [split.labels for split in splits])
