"""From the text of a CSV file, as people save it, to a table."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, zip_longest

from widthtune.data.listing import is_image, last_part
from widthtune.data.tables.finder import Finder
from widthtune.data.tables.table import Column, Table, not_unicode
from widthtune.errors import WidthtuneError

_SEPARATORS = "\t;,| "
_FILE_HEADING = re.compile(r"file|image|img|path|photo|picture", re.IGNORECASE)
_SAMPLE = 200

Row = tuple[int, tuple[str, ...]]  # with its line number
_Find = Callable[[str], list[str]]


def read_table(name: str, finder: Finder, encoding: str | None) -> Table | None:
    """None if it names no image."""
    try:
        raw = (finder.listing.root / name).read_bytes()
        text, undecoded = raw.decode(encoding or json.detect_encoding(raw)), b""
    except OSError as error:
        raise WidthtuneError(f"Can't read {name}: {error.strerror}. Check its rights.") from error
    except UnicodeError as error:
        if encoding:
            raise WidthtuneError(f"{name} is not in {encoding}. Try another --encoding.") from error
        text, undecoded = raw.decode(errors="replace"), raw
    text = text.replace("\ufeff", "").replace("\0", "")
    home = name.removesuffix(last_part(name))

    def find(cell: str) -> list[str]:
        """A heading is none of the images, even if one is called `image.jpg`."""
        return [] if _FILE_HEADING.fullmatch(cell) else finder(cell, home)

    separator = _separator(text, find)
    try:
        rows = list(_rows(text, separator)) if separator else []
    except csv.Error as error:
        raise WidthtuneError(
            f"{name} is not a table ({error}). Look for a quotation mark that is never closed."
        ) from error
    at = _image_column(rows, find, finder.masks)
    if at is None:
        if undecoded and not all(image.isascii() for image in finder.listing.images):
            raise not_unicode(name, undecoded)
        return None
    header, rows = _header(rows, at, find)
    _check_rows(name, rows, len(header), separator, find)
    absent = {line: cells[at] for line, cells in rows if not find(cells[at])}
    rows = [row for row in rows if row[0] not in absent]
    cells = zip_longest(*(cells for _, cells in rows), fillvalue="")
    columns = [
        Column(heading or f"column {number + 1}", column or ("",) * len(rows))
        for number, (heading, column) in enumerate(zip_longest(header, cells))
    ]
    images = columns.pop(at)
    lines = tuple(line for line, _ in rows)
    return Table(name, lines, images, columns, list(absent.items()), undecoded, separator)


def _rows(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    for row in reader:
        cells = tuple(map(str.strip, row))
        if any(cells) and not cells[0].startswith("```"):
            yield reader.line_num, cells


def _spread[T](rows: list[T]) -> list[T]:
    """The first rows too, as evenly spaced ones may all be of one kind."""
    return rows[:_SAMPLE] + rows[_SAMPLE :: len(rows) // _SAMPLE + 1]


def _separator(text: str, find: _Find) -> str:
    """The one that sets the names of images free. A guess from counts falls for `cat;1,5`."""
    lines = text.splitlines()
    sample = "\n".join(_spread(lines))

    def score(separator: str) -> tuple[int, bool]:
        named, wide = Counter[int](), False
        with suppress(csv.Error):
            rows = [cells for _, cells in _rows(sample, separator)]
            for at, column in enumerate(zip_longest(*rows, fillvalue="")):
                found = ((cell, find(cell)) for cell in set(column))
                named[at] = sum(_shared_parts(cell, files[0]) for cell, files in found if files)
            wide = sum(len(cells) > 1 for cells in rows) > len(rows) / 2
        return max(named.values(), default=0), wide

    scores = {separator: score(separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best][0] else ""


def _shared_parts(cell: str, file: str) -> int:
    """At least 1, and more for each folder of the file that the cell names."""
    pairs = zip(cell.replace("\\", "/").split("/")[-2::-1], file.split("/")[-2::-1], strict=False)
    return 1 + sum(a == b for a, b in pairs)


def _image_column(rows: list[Row], find: _Find, masks: set[str]) -> int | None:
    """Numbered labels, patients or rows can pass for numbered files."""
    likely = {at for _, cells in _spread(rows) for at, cell in enumerate(cells) if find(cell)}
    if len(likely) < 2:
        return min(likely, default=None)
    columns = {at: [cells[at] for _, cells in rows if at < len(cells)] for at in sorted(likely)}
    named = {
        at: [c for c in dict.fromkeys(cells) if (f := find(c)) and f[0] not in masks]
        for at, cells in columns.items()
    }
    most = max(map(len, named.values()))

    def rank(at: int) -> tuple[bool, bool, bool, bool, int]:
        found = named[at]
        counts_rows = any(found == [str(n + row) for row in range(len(found))] for n in (0, 1))
        headed = any(_FILE_HEADING.search(cell) for cell in columns[at][:5])
        whole = any(map(is_image, found[:1]))
        return len(found) >= 0.8 * most, whole, headed, not counts_rows, len(found)

    return max(columns, key=rank)


def _header(rows: list[Row], at: int, find: _Find) -> tuple[Sequence[str], list[Row]]:
    """The headings, if there are any, and the rows of data."""
    rows = [row if len(row[1]) > at else (row[0], row[1] + ("",) * at) for row in rows]
    first = next(index for index, (_, cells) in enumerate(rows) if find(cells[at]))
    below = {pair for _, cells in islice(rows, first, first + _SAMPLE) for pair in enumerate(cells)}

    def is_data(cells: Sequence[str]) -> bool:  # of an image that is missing
        numbered = any(map(str.isdigit, cells[at]))
        return is_image(cells[at]) or (numbered and not below.isdisjoint(enumerate(cells)))

    # A title fills fewer cells than the header does.
    above = [(sum(map(bool, c)), n) for n, (_, c) in enumerate(rows[:first]) if not is_data(c)]
    if not above:
        return [], rows
    top = max(above)[1]
    header = rows[top][1]
    data = [row for row in rows[top + 1 :] if row[1] != header]
    return (header if any(header[1:]) or len(rows[first][1]) == 1 else []), data


def _check_rows(name: str, rows: list[Row], headings: int, separator: str, find: _Find) -> None:
    """A stray separator or quotation mark would change labels without a sign."""
    width = headings or Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
    for line, cells in rows:
        if len(cells) > width and any(cells[width:]):
            raise WidthtuneError(
                f"{name}, line {line} has {len(cells)} cells where {width} are expected. Put "
                f"quotation marks around a label that holds {separator!r}, as several tags or "
                "a number may."
            )
        if "\n" in "".join(cells):
            for start, *rest in (cell.splitlines() for cell in cells if cell):
                if any(find(piece) for row in rest for piece in row.split(separator)):
                    raise WidthtuneError(
                        f"In {name}, the quotation mark before {start!r} is not closed, and "
                        "swallows the rows below. Remove it."
                    )
