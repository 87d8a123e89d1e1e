"""Images that are already in Python: arrays, torch data sets and Hugging Face data sets."""

import hashlib
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import IterableDataset, Subset, TensorDataset

from widthtune.data.bands import channels_last
from widthtune.data.folders import split_of
from widthtune.data.source import Item, ReadOptions, Source
from widthtune.errors import WidthtuneError


def array_items(pixels: np.ndarray, labels: Sequence[str]) -> list[Item]:
    """From images × H × W × C bytes."""

    def stamp(row: int) -> bytes:
        return hashlib.sha256(pixels[row].tobytes()).digest()

    return _items(pixels.__getitem__, labels, stamp)


def _items(
    load: Callable[[int], Any], labels: Sequence[str], stamp: Callable[[int], object] = int
) -> list[Item]:
    return [
        Item(f"image {row}", label, partial(load, row), partial(stamp, row))
        for row, label in enumerate(labels)
    ]


def read_objects(data: Any, val: Any, options: ReadOptions) -> Source:
    if isinstance(data, Mapping):  # a DatasetDict
        splits = {split_of(name): part for name, part in data.items()}
        if "train" not in splits:
            raise WidthtuneError(
                f"The data has no training split, only {', '.join(data)}. Pass one."
            )
        data = splits["train"]
        val = splits.get("val", splits.get("test")) if val is None else val
    parts = [_reader(part) for part in (data, val) if part is not None]
    classes = parts[0][2]
    items = [
        _items(lambda row, read=read: _raw(read(row)), labels)  # type: ignore[misc]
        for read, labels, _ in parts
    ]
    name = "arrays" if isinstance(data, tuple) else type(data).__name__
    return Source(name, items[0], items[1] if items[1:] else (), classes=classes, cache=False)


def _reader(data: Any) -> tuple[Callable[[int], Any], list[str], list[str]]:
    """How to get an image by its row; each row's class; and the classes in order."""
    if isinstance(data, TensorDataset):
        data = data.tensors
    if isinstance(data, tuple) and len(data) == 2:
        if len(data[0]) != len(data[1]):
            raise WidthtuneError(
                f"There are {len(data[0])} images but {len(data[1])} labels. Pass (images, labels)."
            )
        return data[0].__getitem__, *_named(data[1], None)
    if hasattr(data, "features") and hasattr(data, "column_names"):
        return _hugging_face(data)
    if (
        isinstance(data, IterableDataset)
        or not hasattr(data, "__len__")
        or not hasattr(data, "__getitem__")
    ):
        raise WidthtuneError(
            f"A {type(data).__name__} can't be read as data. Pass a name, a path, (images, "
            "labels), or a data set that has a length and gives (image, label) by index."
        )
    lock = threading.Lock()

    def pair(row: int) -> Any:
        # The user's code may not expect threads, and its random transforms must repeat.
        with lock, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(row)
            sample = data[row]
        if isinstance(sample, Mapping) and {"image", "label"} <= set(sample):
            return sample["image"], sample["label"]
        if not isinstance(sample, tuple | list) or len(sample) < 2:
            raise WidthtuneError(
                f"The data set gives a {type(sample).__name__}, not (image, label)."
            )
        return sample

    labels = _listed_labels(data)
    checked = range(0, len(data), 1 + len(data) // 16)
    if labels is None or any(labels[row] != pair(row)[1] for row in checked):
        labels = [pair(row)[1] for row in range(len(data))]
    return lambda row: pair(row)[0], *_named(labels, _listed_classes(data))


def _listed_labels(data: Any) -> Sequence[Any] | None:
    """Labels that can be had without decoding every image."""
    if isinstance(data, Subset):
        labels = _listed_labels(data.dataset)
        return None if labels is None else [labels[row] for row in data.indices]
    labels = getattr(data, "targets", None)
    usable = labels is not None and len(labels) == len(data) and np.ndim(labels) == 1
    return labels if usable and getattr(data, "target_transform", None) is None else None


def _listed_classes(data: Any) -> Sequence[str] | None:
    if isinstance(data, Subset):
        return _listed_classes(data.dataset)
    return None if getattr(data, "target_transform", None) else getattr(data, "classes", None)


def _hugging_face(data: Any) -> tuple[Callable[[int], Any], list[str], list[str]]:
    kinds = {name: type(feature).__name__ for name, feature in data.features.items()}
    images = [name for name, kind in kinds.items() if kind == "Image"]
    labels = [name for name in ("label", "labels") if name in kinds]
    labels = labels or [name for name, kind in kinds.items() if kind == "ClassLabel"]
    if len(images) != 1 or len(labels) != 1 or not hasattr(data, "__len__"):
        raise WidthtuneError(
            f"The data set has the columns {', '.join(kinds)}. It must not be streamed, and needs "
            "one Image column and one called `label`: use select_columns or rename_column."
        )
    data = data.with_format(None)
    pictures, names = data.select_columns(images), getattr(data.features[labels[0]], "names", None)
    return lambda row: pictures[row][images[0]], *_named(list(data[labels[0]]), names)


def _named(labels: Any, names: Sequence[str] | None) -> tuple[list[str], list[str]]:
    values = np.array([label.tolist() if hasattr(label, "tolist") else label for label in labels])
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    elif values.ndim == 2 and (values.sum(1) == 1).all() and (values.max(1) == 1).all():
        values = values.argmax(1)
    if values.ndim != 1 or (values.dtype.kind == "f" and (values != values.round()).any()):
        raise WidthtuneError("Each image needs one class, as a whole number or a name.")
    order, rows = np.unique(
        values.astype(int) if values.dtype.kind == "f" else values, return_inverse=True
    )
    numbered = names is not None and len(set(names)) == len(names) and order.dtype.kind in "iu"
    classes = [str(names[n] if numbered and names and 0 <= n < len(names) else n) for n in order]
    return [classes[row] for row in rows], classes


def _raw(image: Any) -> Any:
    return image if isinstance(image, Image.Image) else channels_last(image)
