"""A Hugging Face data set's images, labels and possible groups."""

import zlib
from functools import cache
from pathlib import PurePath
from typing import Any

from widthtune.data.pictures import Unreadable, reading
from widthtune.data.rows import Rows
from widthtune.data.source import NO_GROUP
from widthtune.data.tables.group_column import rank
from widthtune.data.tables.table import Column
from widthtune.errors import WidthtuneError, some
from widthtune.settings import ReadOptions


def is_hugging_face(data: Any) -> bool:
    return hasattr(data, "features") and hasattr(data, "column_names")


def hugging_face_rows(data: Any, options: ReadOptions, training: bool) -> Rows:
    if not hasattr(data, "__len__"):
        raise WidthtuneError(
            "The data set is a stream, and images are needed in any order. Load it without "
            "streaming=True, or keep a part: datasets.Dataset.from_list(list(stream.take(20_000)))."
        )
    # The user has it, since they gave one of its objects.
    import datasets  # type: ignore[import-untyped]

    features, data = data.features, data.with_format(None)
    images = [name for name, feature in features.items() if isinstance(feature, datasets.Image)]
    if len(images) != 1:
        raise WidthtuneError(
            f"The data set has the columns {some(features)}, of which {len(images)} hold images. "
            "Give it one, with remove_columns or cast_column(name, datasets.Image())."
        )
    image, stored = images[0], data.select_columns(images).with_format("arrow")
    decoder = datasets.Image(mode=features[image].mode)  # the set's own may have decode=False

    def read(row: int) -> Any:
        with reading():
            if (cell := stored[row][image][0].as_py()) is None:
                raise Unreadable("no image in this row")
            return decoder.decode_example(cell)

    @cache
    def keys() -> list[object]:
        return [_key(cell) for batch in stored.iter(1000) for cell in batch[image]]

    def key(row: int) -> object:
        return keys()[row]

    labels = _label_columns(features, image, options.label, training)
    if not labels:
        return Rows(read, key, [None] * len(data))
    if training and options.group not in (None, NO_GROUP, *features):
        raise _no_column("group", options.group, features)
    columns = [
        Column(name, tuple(map(str, data[name][:])))
        for name, feature in features.items()
        if name == options.group
        or (name not in labels and isinstance(feature, datasets.Value) and rank(name) is not None)
    ]
    if labels[1:]:
        cells = list(zip(*(data[label][:] for label in labels), strict=True))
        return Rows(read, key, cells, labels, ",".join(labels), columns, labels)
    label = labels[0]
    names = getattr(getattr(features[label], "feature", features[label]), "names", None)
    return Rows(read, key, data[label][:], names, label, columns, labels)


def _key(cell: Any) -> object:
    if cell.is_valid and cell["bytes"].is_valid:
        return zlib.crc32(memoryview(cell["bytes"].as_buffer())[-4096:])
    return PurePath(cell["path"].as_py() or "").stem if cell.is_valid else None


def _label_columns(features: Any, image: str, given: str | None, needed: bool) -> list[str]:
    if given and given not in features and {*(parts := given.split(","))} <= {*features}:
        return parts
    named = [name for name in ([given] if given else ["label", "labels"]) if name in features]
    typed = [name for name, kind in features.items() if type(kind).__name__ == "ClassLabel"]
    found = named if named or given else typed
    if not (found or given):
        found = [name for name in features if name in ("tags", "target", "targets")]
        others = [name for name in features if name != image]
        found = found or (others if needed and len(others) == 1 else [])
    if len(found) == 1 or not (found or needed):
        return found
    if given:
        raise _no_column("label", given, features)
    raise WidthtuneError(
        f"The data set's labels could be in {some(found or features)}. Name one with --label."
    )


def _no_column(flag: str, name: str | None, features: Any) -> WidthtuneError:
    return WidthtuneError(
        f"The data set has no column {name!r}. Give --{flag} one of {some(features, 20)}."
    )
