"""What every kind of input becomes: a list of labelled images, not yet decoded."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

MOST_CLASSES = 25_000
FOLDER = "folder"  # as --label: the classes are the folders' names
NO_GROUP = "none"  # as --group

Kind = Literal["class", "tags", "number"]
# An image's tags or numbers, by name. NaN is not known; a tag that is not listed is absent.
Values = Mapping[str, float]
NO_VALUES: Values = {}


def as_label(values: Values) -> str:
    """Equal for equal values."""
    return ", ".join(f"{name} = {value!r}" for name, value in sorted(values.items()))


class Item(NamedTuple):
    name: str  # as shown to the user
    label: str  # its class, or its values as text
    load: Callable[[], Any]  # gives a path, a Pillow image or an H × W × C array of bytes
    stamp: Callable[[], object]  # gives something that changes when the image does
    group: str | None = None  # images of one group stay on one side of a split
    values: Values = NO_VALUES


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
    classes: Sequence[str] = ()  # in order, if the source has one; always for tags and numbers
    cache: bool = True  # False if `stamp` can't vouch for the pixels
    flip: bool = True  # False if a mirror image may have another label
    target: Kind = "class"
