"""How trained weights expect their input and number their classes, and who says so."""

import csv
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from timm.utils import natural_key

from widthtune.data.images import Images
from widthtune.errors import WidthtuneError, first_line
from widthtune.files import user_path
from widthtune.models.checkpoints import some
from widthtune.shapes import Size

Origin = Literal["given", "saved", "assumed"]
Classes = str | os.PathLike[str] | Sequence[str]
NATURAL = "natural"


@dataclass(frozen=True)
class Feeding:
    """`origins` has an entry for each of resolution, normalisation and classes."""

    resolution: Size
    mean: tuple[float, ...]
    std: tuple[float, ...]
    classes: tuple[str, ...]  # in the order of the model's outputs
    origins: dict[str, Origin]


def settle[T](given: T | None, saved: T | None, assumed: T) -> tuple[T, Origin]:
    """The user's word comes before the checkpoint's, and that before ours."""
    if given is not None:
        return given, "given"
    return (assumed, "assumed") if saved is None else (saved, "saved")


def natural_order(names: Iterable[str]) -> tuple[str, ...]:
    """As timm numbers class folders: 2 before 10, whatever the letter case."""
    return tuple(sorted(names, key=natural_key))


def class_order(classes: Classes, present: Sequence[str]) -> tuple[str, ...]:
    """From names, names with commas between them, a file with one on each line, or `natural`."""
    if classes == NATURAL:
        return natural_order(present)
    if not isinstance(classes, str | os.PathLike):
        return tuple(map(str, classes))
    if isinstance(classes, str) and "," in classes:
        return tuple(next(csv.reader([classes], skipinitialspace=True)))
    try:
        lines = user_path(classes).read_text("utf-8-sig").splitlines()
    except (OSError, ValueError) as error:
        raise WidthtuneError(
            f"--classes can't be read: {first_line(error)}. Give names with commas between them, "
            f"a UTF-8 file with one on each line, or {NATURAL}."
        ) from error
    return tuple(line.strip() for line in lines if line.strip())


def renumbered(images: Images, order: Sequence[str], remedy: str) -> Images:
    """With the labels that the model uses. It may know classes that the data lacks."""
    number = {name: label for label, name in enumerate(order)}
    if unknown := [name for name in images.summary.classes if name not in number]:
        raise WidthtuneError(
            f"The data has other classes than the model: {some(unknown)}, where the model has "
            f"{some(order)}. {remedy}."
        )
    labels = np.array([number[name] for name in images.summary.classes])
    train, val = (replace(part, labels=labels[part.labels]) for part in (images.train, images.val))
    return replace(images, train=train, val=val)
