"""One split of data that is already in Python, and what its labels say."""

import reprlib
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from widthtune.data.labels import canonical
from widthtune.data.tables.table import Column
from widthtune.data.tables.targets import check_classes, missing_among, not_yet
from widthtune.errors import WidthtuneError


@dataclass(frozen=True)
class Rows:
    read: Callable[[int], Any]
    key: Callable[[int], object]  # stays with an image when others are added before it
    labels: Sequence[Any]
    names: Sequence[str] | None = None  # of the classes, where the labels are their numbers
    heading: str = ""
    columns: list[Column] = field(default_factory=list)  # that may name groups


def _single(label: Any, listing: bool) -> Any:
    """One label, from a list of one or from a one-hot row."""
    label = label.tolist() if hasattr(label, "tolist") else label
    if not isinstance(label, list | tuple | set):
        if not isinstance(label, Hashable):
            raise WidthtuneError(
                f"A label is a {type(label).__name__}. Give each image one class, as a whole "
                "number or a name."
            )
        return label
    values = list(label)
    if len(values) <= 1:
        return _single(values[0], listing) if values else None
    if not listing and values.count(0) == len(values):
        return None
    if not listing and values.count(0) == len(values) - 1 and 1 in values:
        return values.index(1)
    if all(isinstance(v, str | int) or v in (0, 1) for v in values):
        raise not_yet(
            "tags", f"The data has several tags to an image, such as {reprlib.repr(values)}."
        )
    raise not_yet(
        "numbers", f"The data has several numbers to an image, such as {reprlib.repr(values)}."
    )


def classes_of(rows: Rows, as_typed: bool) -> tuple[list[str | None], list[str]]:
    """Each row's class, or None if it has no label; and the classes in order."""
    labels = rows.labels.tolist() if hasattr(rows.labels, "tolist") else rows.labels
    # Lists of different lengths, or of named classes, list tags: [0, 1] is then no one-hot row.
    lengths = {len(label) for label in labels if isinstance(label, list | tuple | set)}
    listing = len(lengths) > 1 or (bool(rows.heading) and rows.names is not None)
    values = [_single(label, listing) for label in labels]
    texts = {value: canonical(value) for value in set(values)}
    missing = missing_among(texts.values())
    if rows.names is not None:
        missing |= {"-1"}
    known = {text: value for value, text in texts.items() if text not in missing}
    if rows.names is None and not as_typed and known:
        where = f"The column {rows.heading}" if rows.heading else "The data"
        if fraction := next((v for v in known.values() if isinstance(v, float) and v % 1), None):
            raise not_yet("numbers", f"{where} has numbers as labels, such as {fraction:g}.")
        check_classes(where, rows.heading, Counter(t for v in values if (t := texts[v]) in known))
    numeric = all(isinstance(value, int | float) for value in known.values())
    order = sorted(known, key=known.__getitem__) if numeric else sorted(known)
    names = rows.names if numeric and rows.names and len({*rows.names}) == len(rows.names) else ()
    by_number = {str(number): str(name) for number, name in enumerate(names or ())}
    classes = {text: by_number.get(text, text) for text in order}
    return [classes.get(texts[value]) for value in values], list(classes.values())
