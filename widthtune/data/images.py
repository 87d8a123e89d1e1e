"""Decode a source once, and settle what is trained on and what is validated on."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median_high
from typing import Any, BinaryIO
from unicodedata import normalize

import numpy as np
import torch

from widthtune.data import cache
from widthtune.data.pictures import Fit, Picture, Unreadable, decode, original_size
from widthtune.data.source import MOST_CLASSES, Item, SkippedFile, Source
from widthtune.data.splits import hold_out, stratified_sample
from widthtune.errors import WidthtuneError
from widthtune.progress import Progress, silent
from widthtune.records import FORMAT, plain

MOST_UNREADABLE = 0.2
FEW_UNREADABLE = 10
DECODER_VERSION = 1
_CHUNK = 256


@dataclass(frozen=True)
class Summary:
    """What was read. With `sampled`, files outside the sample are counted but not checked."""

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

    @property
    def train(self) -> int:
        return sum(self.train_counts)

    @property
    def val(self) -> int:
        return sum(self.val_counts)

    def to_dict(self) -> dict[str, Any]:
        counts = {"train": self.train, "val": self.val, "skipped": len(self.skipped_files)}
        return {"format": FORMAT, **counts, **plain(self)}


@dataclass(frozen=True)
class Split:
    rows: np.ndarray
    labels: np.ndarray

    def shuffled(self, most: int | None = None) -> "Split":
        order = np.random.default_rng(0).permutation(len(self.rows))[:most]
        return Split(self.rows[order], self.labels[order])


@dataclass(frozen=True)
class Images:
    pixels: np.ndarray  # images × side × side × channels, mapped from disk
    train: Split
    val: Split
    fit: Fit
    mean: tuple[float, ...]
    std: tuple[float, ...]
    digest: str  # of the content and the labels, wherever the files lie
    summary: Summary

    def read(self, rows: np.ndarray) -> np.ndarray:
        return cache.read_rows(self.pixels, rows)


def survey(source: Source) -> tuple[int, int]:
    """The usual short side, and the number of channels, from a few headers."""
    _check_classes(source.name, {item.label for item in source.train})
    raws = (item.load() for item in source.train[:: max(1, len(source.train) // 100)])
    found = [
        (original_size(raw), raw.shape[2] if isinstance(raw, np.ndarray) else 3) for raw in raws
    ]
    channels = max((count for _, count in found), default=3)
    sides = [min(size) for size, _ in found if size]
    return median_high(sides or [32]), 3 if channels == 1 else channels


def prepare(
    source: Source,
    resolution: int,
    fit: Fit = "crop",
    most: tuple[int, int] | None = None,
    progress: Progress = silent,
) -> Images:
    """Decode for use at up to `resolution`, taking at `most` so many of each split."""
    usual, channels = survey(source)
    notes = list(source.notes)
    all_train, all_val = source.train, _respelled(source.val, source.train)
    if not all_val:
        all_train, all_val = hold_out(all_train)
        notes.append("There is no validation split, so part of each class is held out.")
    train, val = all_train, all_val
    if most:
        train, val = stratified_sample(train, most[0]), stratified_sample(val, most[1])
    items = [*train, *val]
    shape = (min(resolution, usual),) * 2 + (channels,)
    pixels, index = _decoded(items, shape, fit, source.cache, progress)

    faults = np.flatnonzero(index["faults"])
    skipped = [SkippedFile(items[row].name, str(index["faults"][row])) for row in faults]
    if len(skipped) > min(max(MOST_UNREADABLE * len(items), FEW_UNREADABLE), len(items) / 2):
        raise WidthtuneError(
            f"{len(skipped):,} of {len(items):,} images in {source.name} can't be read, such as "
            f"{skipped[0].name} ({skipped[0].reason}). Copy or download them again; in a Git LFS "
            "checkout, run `git lfs pull`."
        )
    readable = np.flatnonzero(index["faults"] == "").tolist()
    train_rows = [row for row in readable if row < len(train)]
    present = {items[row].label for row in train_rows}
    _check_classes(source.name, present)
    classes = [name for name in source.classes or sorted(present) if name in present]
    if strangers := sorted({item.label for item in all_val} - present):
        notes.append(f"Only in validation, so left out: {', '.join(strangers)}.")
    digests = [digest.tobytes() for digest in index["digests"]]
    val_rows = _unseen(items, digests, readable, len(train), present)
    if not val_rows:
        raise WidthtuneError(
            f"{source.name} has too little data: no image is left to validate on. Each class needs "
            "at least two different images, and validation needs the same class names as training."
        )
    if unchecked := sorted(present - {items[row].label for row in val_rows}):
        notes.append(f"Not in validation, so not scored: {', '.join(unchecked)}.")

    label = {name: number for number, name in enumerate(classes)}
    splits, counts, content = [], [], hashlib.sha256(repr((shape, fit, classes)).encode())
    for rows, taken, whole in ((train_rows, train, all_train), (val_rows, val, all_val)):
        splits.append(Split(np.array(rows), np.array([label[items[row].label] for row in rows])))
        count = Counter(item.label for item in whole) - Counter(item.label for item in taken)
        count.update(items[row].label for row in rows)
        counts.append(tuple(count[name] for name in classes))
        content.update(index["digests"][rows].tobytes() + splits[-1].labels.tobytes())
    sizes = np.sort(index["sizes"][readable])
    least, middle, largest = np.percentile(sizes[:, 0], [0, 50, 100]).astype(int).tolist()
    summary = Summary(
        source.name,
        tuple(classes),
        counts[0],
        counts[1],
        (least, middle, largest),
        float(np.median(sizes[:, 1] / sizes[:, 0])),
        len(readable) - len({digests[row] for row in readable}),
        (*source.skipped, *skipped),
        tuple(notes),
        len(train_rows) if len(items) < len(all_train) + len(all_val) else None,
    )
    stride = 1 + shape[0] // 32
    glimpse = cache.read_rows(pixels, splits[0].rows[:: 1 + len(train_rows) // 512])
    glimpse = glimpse[:, ::stride, ::stride] / 255
    mean, std = glimpse.mean((0, 1, 2)), np.maximum(glimpse.std((0, 1, 2)), 1 / 255)
    mean, std = (tuple(values.round(4).tolist()) for values in (mean, std))
    return Images(pixels, splits[0], splits[1], fit, mean, std, content.hexdigest(), summary)


def _respelled(val: Sequence[Item], train: Sequence[Item]) -> Sequence[Item]:
    """Validation's `cat` is training's `Cat`, unless training has both."""
    names = {item.label for item in train}
    loose = {normalize("NFC", name).casefold(): name for name in sorted(names)}
    return [
        item
        if item.label in names
        else item._replace(label=loose.get(normalize("NFC", item.label).casefold(), item.label))
        for item in val
    ]


def _check_classes(name: str, classes: set[str]) -> None:
    if len(classes) < 2:
        found = f"only one class, {min(classes)!r}" if classes else "no images"
        raise WidthtuneError(f"{name} has {found}. Put the images in one folder per class.")
    if len(classes) > MOST_CLASSES:
        raise WidthtuneError(
            f"{name} has {len(classes):,} classes, and the limit is {MOST_CLASSES:,}. "
            "Check that the labels are classes, not ids."
        )


def _unseen(
    items: list[Item], digests: list[bytes], readable: list[int], first: int, classes: set[str]
) -> list[int]:
    """Validation rows, less copies of an earlier image and images with two labels."""
    copies = defaultdict(list)
    for row in readable:
        copies[digests[row]].append(row)
    return [
        rows[0]
        for rows in copies.values()
        if rows[0] >= first
        and items[rows[0]].label in classes
        and len({items[row].label for row in rows}) == 1
    ]


def _decoded(
    items: Sequence[Item], shape: tuple[int, ...], fit: Fit, keep: bool, progress: Progress
) -> tuple[np.ndarray, cache.Index]:
    blank = Picture(np.zeros(shape, np.uint8), (0, 0), bytes(16))

    def read(item: Item) -> tuple[Picture, str]:
        try:
            picture = decode(item.load(), shape[0], fit)
        except Unreadable as error:
            return blank, str(error)
        if picture.pixels.shape != shape:
            return blank, f"{picture.pixels.shape[2]} channels where others have {shape[2]}"
        return picture, ""

    def fill(file: BinaryIO) -> cache.Index:
        sizes, digests, faults = [], [], []
        # Threads pay only while Pillow has let go of the interpreter, so not on tiny images.
        threads = min(torch.get_num_threads(), os.cpu_count() or 1) if shape[0] > 32 else 1
        with ThreadPoolExecutor(threads) as pool:
            for start in range(0, len(items), _CHUNK):
                chunk = items[start : start + _CHUNK]
                for picture, fault in (pool.map if threads > 1 else map)(read, chunk):
                    file.write(picture.pixels.tobytes())
                    sizes.append(picture.size)
                    digests.append(picture.digest)
                    faults.append(fault)
                progress("Reading images", len(sizes), len(items))
        stacked = np.frombuffer(b"".join(digests), np.uint8).reshape(-1, 16)
        return {"sizes": np.array(sizes), "digests": stacked, "faults": np.array(faults)}

    key = None
    if keep:
        stamps = (DECODER_VERSION, shape, fit, [item.stamp() for item in items])
        key = hashlib.sha256(repr(stamps).encode()).hexdigest()[:32]
    pixels, index = cache.fetch(key, len(items) * blank.pixels.size, fill)
    return pixels.reshape(-1, *shape), index
