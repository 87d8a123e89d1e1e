"""The labelled images to try a saved model on: those that it held out, or the user's others."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
from torch import Tensor

from widthtune.data.decoding import array_range
from widthtune.data.images import prepare
from widthtune.data.listing import list_files
from widthtune.data.opening import local_path, open_source
from widthtune.data.outputs import value_array
from widthtune.data.pictures import Picture, Unreadable, decode
from widthtune.data.reading import Reading
from widthtune.data.source import Item, SkippedFile, Source
from widthtune.errors import WidthtuneError, some
from widthtune.progress import Progress
from widthtune.records import SETTINGS, read_json
from widthtune.settings import UNSETTLED, ReadOptions
from widthtune.trained.inputs import as_input
from widthtune.trained.predictor import in_batches
from widthtune.training import saved
from widthtune.training.held_out import HeldOut


@dataclass(frozen=True)
class Example:
    item: Item
    label: Any  # its class as the model spells it, or an array of its tags or numbers
    input: Tensor
    trained_on: bool | None  # None if the model's folder does not tell


def open_data(card: saved.Trained, data: Any, options: ReadOptions, progress: Progress) -> Source:
    """`data`, or else the model's own. A table is read as it was for training, if it can be."""
    task = card.task
    if data is None:
        if task.data is None:
            raise WidthtuneError(
                "The model's data was given as a Python object. Pass it, or other images, as "
                "`data`; held_out=True then picks the images that were held out."
            )
        for path in map(local_path, filter(None, (task.data, task.val))):
            if path and not path.exists():
                raise WidthtuneError(
                    f"The model's data is no longer at {path}. Give its new place, or other "
                    "images, with --data; --held-out then picks the images that were held out."
                )
        options = task.options if options == UNSETTLED else options
        return open_source(task.data, task.val, progress, options)
    kind = card.target.kind
    known = () if kind == "class" else card.classes
    if options == UNSETTLED != task.options:
        with suppress(WidthtuneError):
            return open_source(data, None, progress, replace(task.options, target=kind), known)
    return open_source(data, None, progress, replace(options, target=kind), known)


def unlabelled(folder: Path) -> Source:
    """Every image below a folder, however it is laid out."""
    listing = list_files(folder)
    items = Reading(listing, dict.fromkeys(listing.images, ""), {}).items(listing.images)
    return Source(folder.name, items)


class Examples:
    """`notes` and `skipped` are complete once `batches` has been read to its end."""

    def __init__(
        self, card: saved.Trained, source: Source, held_out: bool, progress: Progress
    ) -> None:
        self.card, self.source, self._progress = card, source, progress
        self.notes, self.skipped = list[str](), list[SkippedFile]()
        self.value_range = card.preprocess.value_range or array_range(source.train)
        trained_on = saved.trained_on(card.directory)
        self._trained_on = None if trained_on is None else set(trained_on.tolist())
        self.held = None
        if held_out:
            self.held = saved.held_out(card.directory) or _as_split_then(card, source, trained_on)
        else:
            self.skipped += source.skipped
            if source.val:
                self.notes.append(
                    f"{source.name} has a split, so its training part is left out. To score "
                    "another part, give that as --data."
                )
            self.notes += source.notes

    def picture(self, item: Item) -> Picture:
        """Raises Unreadable."""
        like = self.card.preprocess
        picture = decode(item.load(), like.stored_side, like.fit, self.value_range)
        if (channels := picture.pixels.shape[2]) != len(like.mean):
            raise Unreadable(f"{channels} channels where the model takes {len(like.mean)}")
        return picture

    def _read(
        self, items: Sequence[Item], size: int, label: str
    ) -> Iterator[list[tuple[Item, Picture]]]:
        def read(item: Item) -> tuple[Item, Picture] | SkippedFile:
            try:
                return item, self.picture(item)
            except Unreadable as error:
                return SkippedFile(item.name, str(error))

        for number, batch in enumerate(in_batches(read, items, size)):
            self._progress(label, number * size, len(items))
            self.skipped += [entry for entry in batch if isinstance(entry, SkippedFile)]
            yield [entry for entry in batch if not isinstance(entry, SkippedFile)]

    def _find(self, held: HeldOut, size: int) -> Iterator[list[tuple[Item, Picture]]]:
        """By their content, so a file that was renamed or given another label is found too."""
        wanted = Counter(int(fingerprint, 16) for fingerprint in held.fingerprints)
        items, names = [*self.source.val, *self.source.train], set(held.files)
        for named, label in ((True, "Scoring"), (False, "Looking for images that have moved")):
            for batch in self._read([i for i in items if (i.name in names) == named], size, label):
                found = []
                for item, picture in batch:
                    if wanted[_number(picture)]:
                        wanted[_number(picture)] -= 1
                        found.append((item, picture))
                yield found
                if not wanted.total():
                    self.skipped.clear()  # none of them was held out
                    return
        self.skipped = [file for file in self.skipped if file.name in names]
        gone = [f for f, n in zip(held.files, held.fingerprints, strict=True) if wanted[int(n, 16)]]
        if len(gone) == len(held.files):
            raise WidthtuneError(
                f"{self.source.name} has none of the images that were held out, such as {gone[0]}. "
                "To score other images, give them with --data, and without --held-out."
            )
        self.notes.append(
            f"{len(gone):,} of the {len(held.files):,} images that were held out are gone or "
            f"changed, and are not scored: {some(gone, 3)}."
        )

    def batches(self, size: int) -> Iterator[list[Example]]:
        """None is empty, and there is at least one."""
        classes, strangers, count = self.card.classes, Counter[str](), 0
        spelling = {_loose(name): name for name in classes} | {name: name for name in classes}
        others, of_classes = self.source.val or self.source.train, self.card.target.kind == "class"
        if not of_classes:
            self._check_names()
        for batch in (
            self._find(self.held, size) if self.held else self._read(others, size, "Scoring")
        ):
            examples = []
            for item, picture in batch:
                label: Any = (
                    spelling.get(item.label, spelling.get(_loose(item.label)))
                    if of_classes
                    else value_array(self.source, [item], classes)[0]
                )
                if label is None:
                    strangers[item.label] += 1
                    continue
                seen = None if self._trained_on is None else _number(picture) in self._trained_on
                given = as_input(self.card.preprocess, picture.pixels)
                examples.append(Example(item, label, given, seen))
            count += len(examples)
            if examples:
                yield examples
        if strangers and not count:
            raise WidthtuneError(
                f"{self.source.name} has other classes than the model: {some(strangers)}, where "
                f"the model has {some(classes)}. Give them the same names, or use `widthtune "
                "predict` for images without labels."
            )
        if not count:
            raise self._unreadable()
        if strangers:
            self.notes.append(
                f"{strangers.total():,} images are not scored, as the model lacks their classes: "
                f"{some(strangers)}."
            )

    def _check_names(self) -> None:
        source, own = self.source, {name.casefold() for name in self.card.classes}
        strangers = [name for name in source.classes if name.casefold() not in own]
        if source.target != self.card.target.kind or len(strangers) == len(source.classes):
            raise WidthtuneError(
                f"{source.name} has other labels than the model: {some(source.classes)}, where the "
                f"model has {some(self.card.classes)}. Give them the same names, or use "
                "`widthtune predict` for images without labels."
            )
        if strangers:
            self.notes.append(f"Not scored, as the model lacks them: {some(strangers)}.")

    def sample(self, most: int) -> list[np.ndarray]:
        """The bytes of some images of any class, from outside validation where there are any."""
        names = set(self.held.files if self.held and not self.source.val else ())
        items = [item for item in self.source.train if item.name not in names] or self.source.train
        chosen = [
            items[row] for row in np.random.default_rng(0).permutation(len(items))[:most].tolist()
        ]
        before = len(self.skipped)
        batches = self._read(chosen, 32, "Reading images")
        if not (pixels := [picture.pixels for batch in batches for _, picture in batch]):
            raise self._unreadable()
        del self.skipped[before:]
        return pixels

    def _unreadable(self) -> WidthtuneError:
        such = "".join(f", such as {file.name} ({file.reason})" for file in self.skipped[-1:])
        return WidthtuneError(
            f"No image of {self.source.name} can be read{such}. Give images like those that were "
            "trained on with --data."
        )


def file_of(item: Item) -> str:
    """Its path, or its name if it is no file."""
    raw = item.load()
    return os.fspath(raw) if isinstance(raw, str | os.PathLike) else item.name


def _number(picture: Picture) -> int:
    return int.from_bytes(picture.fingerprint, "little")


def _loose(name: str) -> str:
    return normalize("NFC", name).casefold()


def _as_split_then(card: saved.Trained, source: Source, trained_on: np.ndarray | None) -> HeldOut:
    """Folders of earlier releases do not list their hold-out, so the data is split again."""
    format_1, path = trained_on is None, card.directory / SETTINGS
    images = prepare(
        source, card.resolution, like=card.preprocess, trained_on=trained_on, format_1=format_1
    )
    same = path.exists() and read_json(path).get("data") == images.digest
    if format_1 and not (same or source.val):
        raise WidthtuneError(
            f"{source.name} has changed since the model was trained, and a folder of format 1 does "
            "not list what it held out. Give images that it has not seen with --data."
        )
    return HeldOut.of(source, images, format_1)
