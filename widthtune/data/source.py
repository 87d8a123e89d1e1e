"""What every kind of input becomes: a list of labelled images, not yet decoded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

MOST_CLASSES = 25_000
FOLDER = "folder"  # as --label: the classes are the folders' names
NO_GROUP = "none"  # as --group


class Item(NamedTuple):
    name: str  # as shown to the user
    label: str
    load: Callable[[], Any]  # gives a path, a Pillow image or an H × W × C array of bytes
    stamp: Callable[[], object]  # gives something that changes when the image does
    group: str | None = None  # images of one group stay on one side of a split


@dataclass(frozen=True)
class SkippedFile:
    name: str
    reason: str


@dataclass(frozen=True)
class Source:
    name: str
    train: Sequence[Item]
    val: Sequence[Item] = ()
    skipped: Sequence[SkippedFile] = ()
    notes: Sequence[str] = ()
    classes: Sequence[str] = ()  # in label order, if the source has one of its own
    cache: bool = True  # False if `stamp` can't vouch for the pixels
    flip: bool = True  # False if a mirror image may have another label
