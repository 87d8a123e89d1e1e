"""The tags in a cell, whatever sets them apart."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from widthtune.data.labels import canonical, is_missing
from widthtune.data.tables.targets import SEPARATORS, combined, spellings

_NO_TAGS = ("", "none", "-")
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_MARKS = ("|", "\n", ";", ",")


def is_list(cell: str) -> bool:
    return cell[:1] + cell[-1:] in ("[]", "{}", "()")


def _pieces(text: str, separator: str) -> list[str]:
    return [piece for part in re.split(separator, text) if (piece := part.strip("'\" \t\r"))]


def _split(cells: Collection[str], known: Collection[str]) -> dict[str, list[str]]:
    """By the surest separator in use: a comma in `bolt, hex|nut` is part of a name."""
    quoted = {c: _QUOTED.findall(c) for c in cells if is_list(c) and c[1] in "'\""}
    texts = {c: c[1:-1] if is_list(c) else c for c in cells if c not in quoted}
    marks = [re.escape(mark) for mark in _MARKS if any(mark in text for text in texts.values())]
    if not marks and combined(filter(None, texts.values()), SEPARATORS[0]):
        marks = [SEPARATORS[0]]
    spaced = any(" " in tag for tag in known) or bool(quoted)
    first, *others = marks or [r"\n" if spaced else r"\s+"]
    parts = {cell: _pieces(text, first) for cell, text in texts.items()}
    # Where people have typed the cells, a second separator shows by the tags on both its sides.
    tags = {*known, *(part for found in parts.values() for part in found)}
    for separator in others:
        within = {tag: p for tag in tags if tags.issuperset(p := _pieces(tag, separator))}
        parts = {c: [p for tag in parts[c] for p in within.get(tag, [tag])] for c in parts}
    return parts | {cell: [a or b for a, b in found] for cell, found in quoted.items()}


def read_tags(
    cells: Counter[str], known: Sequence[str] = ()
) -> tuple[dict[str, list[str] | None], list[str]]:
    """Each cell's tags, or None if it is marked as unknown; and the spellings that were merged.

    `known` are the tags of the training images, if these are read apart from them.
    """
    unknown = {cell for cell in cells if is_missing(cell) and cell.casefold() not in _NO_TAGS}
    parts = {
        cell: [canonical(tag) for tag in tags if tag.casefold() not in _NO_TAGS]
        for cell, tags in _split([cell for cell in cells if cell not in unknown], known).items()
    }
    counts = Counter(dict.fromkeys(known, cells.total() + 1))  # so that their spelling wins
    for cell, tags in parts.items():
        counts.update(dict.fromkeys(tags, cells[cell]))
    names = spellings(counts, as_typed=False)[0]
    merged = [f"{name} / {typed}" for typed, name in names.items() if typed != name]
    found = {cell: [names[tag] for tag in parts[cell]] if cell in parts else None for cell in cells}
    return found, merged
