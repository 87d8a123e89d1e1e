"""Arrays with their labels, and torch data sets."""

import threading
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, Subset, TensorDataset

from widthtune.data.bands import channels_last
from widthtune.data.pictures import Unreadable
from widthtune.data.rows import Rows
from widthtune.errors import WidthtuneError, first_line


def _pattern(image: Any) -> int:
    """A hash of where the image gets brighter, which is the same on any scale of values."""
    pixels = channels_last(image)
    sparse = pixels[:: 1 + pixels.shape[0] // 32, :: 1 + pixels.shape[1] // 32]
    return zlib.crc32((sparse[:, 1:] > sparse[:, :-1]).tobytes())


def torch_rows(data: Any) -> Rows:
    if isinstance(data, TensorDataset):
        data = data.tensors
    if isinstance(data, tuple) and len(data) == 2:
        # A pandas column would look rows up by its own index, not by position.
        images, labels = (part.to_numpy() if hasattr(part, "iloc") else part for part in data)
        if len(images) != len(labels):
            raise WidthtuneError(
                f"There are {len(images)} images but {len(labels)} labels. Pass (images, labels)."
            )
        return Rows(
            images.__getitem__,
            lambda row: _pattern(images[row]),
            labels,
            headings=_headings(data[1]),
        )
    if (
        isinstance(data, IterableDataset)
        or not hasattr(data, "__len__")
        or not hasattr(data, "__getitem__")
    ):
        raise WidthtuneError(
            f"A {type(data).__name__} can't be read as data. Pass a name, a path, (images, "
            "labels), or a data set that has a length and gives (image, label) by index."
        )
    return _indexed(data)


def _headings(labels: Any) -> list[str]:
    """Those of a pandas frame or column."""
    if not hasattr(labels, "iloc"):
        return []
    return [
        str(name)
        for name in getattr(labels, "columns", [getattr(labels, "name", None)])
        if name is not None
    ]


def _indexed(data: Any) -> Rows:
    lock = threading.Lock()

    def pair(row: int) -> Any:
        # The user's code may not expect threads, and its random transforms must repeat.
        with lock, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(row)
            try:
                sample = data[row]
            except OSError as error:
                raise Unreadable(first_line(error)) from error
        for key in ("label", "labels", "target") if isinstance(sample, Mapping) else ():
            if "image" in sample and key in sample:
                return sample["image"], sample[key]
        if not isinstance(sample, tuple | list) or len(sample) < 2:
            raise WidthtuneError(
                f"The data set gives a {type(sample).__name__}, not (image, label)."
            )
        return sample

    listed = _listed(data)
    for row in range(0, len(data), 1 + len(data) // 16):
        with suppress(Unreadable):
            if listed and not np.array_equal(listed[row][1], pair(row)[1]):
                listed = None
    try:
        listed = listed or [(_pattern(x[0]), x[1]) for x in map(pair, range(len(data)))]
    except Unreadable as error:
        raise WidthtuneError(
            f"The data set fails to give an image: {error}. Mend or remove it."
        ) from error
    keys, labels = [key for key, _ in listed], [label for _, label in listed]
    return Rows(lambda row: pair(row)[0], keys.__getitem__, labels, _listed_classes(data))


def _listed(data: Any) -> list[tuple[object, Any]] | None:
    """Each row's key and label, if they can be had without decoding every image."""
    if isinstance(data, Subset):
        whole = _listed(data.dataset)
        return whole and [whole[row] for row in data.indices]
    labels = getattr(data, "targets", None)
    if labels is None or len(labels) != len(data) or getattr(data, "target_transform", None):
        return None
    from torchvision.datasets import DatasetFolder

    if isinstance(data, DatasetFolder) and len(data.samples) == len(data):
        return [(PurePath(s[0]).stem, label) for s, label in zip(data.samples, labels, strict=True)]
    return list(enumerate(labels))


def _listed_classes(data: Any) -> Sequence[str] | None:
    if isinstance(data, Subset):
        return _listed_classes(data.dataset)
    classes = None if getattr(data, "target_transform", None) else getattr(data, "classes", None)
    return None if classes is None else list(classes)
