"""One split of data that is already in Python, and what its labels say."""

import reprlib
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from widthtune.data.labels import canonical
from widthtune.data.source import Kind
from widthtune.data.tables.table import Column
from widthtune.data.tables.targets import check_classes, kind_of, missing_among
from widthtune.errors import WidthtuneError


@dataclass(frozen=True)
class Rows:
    read: Callable[[int], Any]
    key: Callable[[int], object]  # stays with an image when others are added before it
    labels: Sequence[Any]
    names: Sequence[str] | None = None  # of the classes, where the labels are their numbers
    heading: str = ""
    columns: list[Column] = field(default_factory=list)  # that may name groups
    headings: Sequence[str] = ()  # of the columns that the labels came from

    @cached_property
    def plain(self) -> list[Any]:
        """The labels as Python's own values and lists."""
        return list(
            map(_plain, self.labels.tolist() if hasattr(self.labels, "tolist") else self.labels)
        )

    @cached_property
    def listing(self) -> bool:
        """Lists of different lengths, or of named classes, list tags: [0, 1] is no one-hot row."""
        lengths = {len(label) for label in self.plain if isinstance(label, list)}
        named = bool(self.heading) and self.names is not None and not self.headings[1:]
        return len(lengths) > 1 or named or isinstance(next(iter(self.labels), None), set)


def _plain(label: Any) -> Any:
    label = label.tolist() if hasattr(label, "tolist") else label
    if isinstance(label, list | tuple | set):
        values = [value if isinstance(value, int | float) else _plain(value) for value in label]
        if len(values) == 1 and isinstance(values[0], list):
            return values[0]
        if not any(isinstance(value, list) and len(value) != 1 for value in values):
            return [value[0] if isinstance(value, list) else value for value in values]
    elif isinstance(label, Hashable):
        return label
    found = "table, as a mask is" if isinstance(label, list | tuple) else type(label).__name__
    raise WidthtuneError(
        f"A label is a {found}. Give each image a class, a list of tags, a number or a row of "
        "numbers."
    )


def _single(label: Any, listing: bool) -> Any:
    """One label, from a list of one or from a one-hot row. Any other list stays as it is."""
    if not isinstance(label, list):
        return label
    if len(label) <= 1:
        return label[0] if label else None
    if not listing and label.count(0) == len(label):
        return None
    if not listing and label.count(0) == len(label) - 1 and 1 in label:
        return label.index(1)
    return label


def target_of(rows: Rows) -> Kind:
    """What the labels are, unless the user says."""
    values = [_single(label, rows.listing) for label in rows.plain]
    if lists := [value for value in values if isinstance(value, list)]:
        cells = {value for label in lists for value in label if isinstance(value, int | float)}
        measured = any(cell not in (-1, 0, 1) and cell == cell for cell in cells)
        ids = rows.listing and not any(cell % 1 > 0 for cell in cells)
        return "number" if measured and not ids else "tags"
    if rows.names is not None:
        return "class"
    if any(isinstance(value, float) and value % 1 > 0 for value in values):
        return "number"
    return kind_of(rows.heading, _counted(values))


def _counted(values: Sequence[Any]) -> Counter[str]:
    counts = Counter[str]()
    for value, count in Counter(values).items():
        counts[canonical(value)] += count
    for missing in missing_among(counts):
        del counts[missing]
    return counts


def classes_of(rows: Rows, as_typed: bool) -> tuple[list[str | None], list[str]]:
    """Each row's class, or None if it has no label; and the classes in order."""
    values = [_single(label, rows.listing) for label in rows.plain]
    if several := next((value for value in values if isinstance(value, list)), None):
        raise WidthtuneError(
            f"An image has the labels {reprlib.repr(several)}, and not one class. Pass --target "
            "tags or --target number."
        )
    texts = {value: canonical(value) for value in set(values)}
    missing = missing_among(texts.values())
    if rows.names is not None:
        missing |= {"-1"}
    known = {text: value for value, text in texts.items() if text not in missing}
    if rows.names is None and not as_typed and known:
        where = f"The column {rows.heading}" if rows.heading else "The data"
        check_classes(where, _counted(values))
    numeric = all(isinstance(value, int | float) for value in known.values())
    order = sorted(known, key=known.__getitem__) if numeric else sorted(known)
    names = rows.names if numeric and rows.names and len({*rows.names}) == len(rows.names) else ()
    by_number = {str(number): str(name) for number, name in enumerate(names or ())}
    classes = {text: by_number.get(text, text) for text in order}
    return [classes.get(texts[value]) for value in values], list(classes.values())
