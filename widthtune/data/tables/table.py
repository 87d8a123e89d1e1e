"""A table of images: columns under their headings, one of which names the files."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from unicodedata import normalize

from widthtune.data.labels import canonical, is_missing
from widthtune.data.listing import folder_of, last_part, stem_of
from widthtune.data.tables.finder import Finder
from widthtune.data.words import plain_split, split_in, split_of
from widthtune.errors import WidthtuneError

_CODE_PAGES = ("cp1252", "cp1251", "gbk", "cp932", "cp949")
_TRUTH = {
    **dict.fromkeys(("1", "true", "yes", "y", "t"), True),
    **dict.fromkeys(("0", "false", "no", "n", "f"), False),
}


def truth(cell: str) -> bool | None:
    return _TRUTH.get(canonical(normalize("NFKC", cell)).casefold())


@dataclass(frozen=True, eq=False)
class Column:
    heading: str
    cells: tuple[str, ...]

    @cached_property
    def values(self) -> list[str]:
        """The different cells that say something, in order."""
        return [cell for cell in dict.fromkeys(self.cells) if not is_missing(cell)]

    @cached_property
    def truths(self) -> list[bool] | None:
        """None unless every cell says yes, no or nothing."""
        if not all(truth(value) is not None for value in self.values):
            return None
        yes = set(filter(truth, self.values))
        return [cell in yes for cell in self.cells]


@dataclass(frozen=True, eq=False)
class Table:
    name: str  # its path from the data's folder
    lines: tuple[int, ...]
    images: Column
    columns: list[Column]  # the others
    absent: list[tuple[int, str]]  # line and cell of the rows that name no image, kept apart
    undecoded: bytes  # the whole file, if it is not Unicode and nobody said what it is
    separator: str = ","

    @property
    def home(self) -> str:
        return self.name.removesuffix(last_part(self.name))

    @property
    def split(self) -> str | None:
        """As in `train.csv`, or `valid/_classes.csv`."""
        folders = map(plain_split, reversed(folder_of(self.name).split("/")))
        return split_in(stem_of(self.name)) or next(filter(None, folders), None)

    def column(self, heading: str | None) -> Column | None:
        """The one with that heading, in any letter case."""

        def loose(text: str) -> list[str]:
            return text.casefold().replace("_", " ").split()

        alike = [c for c in self.columns if heading and loose(c.heading) == loose(heading)]
        return min(alike, key=lambda column: column.heading != heading, default=None)

    def place(self, row: int) -> str:
        return f"{self.name}, line {self.lines[row]}"

    def check_decoded(self, cells: Iterable[str]) -> None:
        """Refuse if these cells, which matter, would read otherwise in another encoding."""
        if self.undecoded and not "".join(cells).isascii():
            raise not_unicode(self.name, self.undecoded)


def not_unicode(name: str, raw: bytes) -> WidthtuneError:
    # No detector can tell code pages apart by a few short names, so the user picks.
    foreign = (piece for piece in re.split(rb'[,;\t"\r\n]', raw) if not piece.isascii())
    sample = b", ".join(piece for piece, _ in Counter(foreign).most_common(2))
    readings = []
    for page in _CODE_PAGES:
        with suppress(UnicodeError):
            readings.append(f"{page} gives {sample.decode(page)[:40]!r}")
    return WidthtuneError(
        f"{name} is not Unicode, and its names depend on the encoding"
        f"{': ' if readings else ''}{'; '.join(readings)}. Name the right one, or any other, with "
        "--encoding, or save the file as UTF-8."
    )


def locate(table: Table, find: Finder, splits: Sequence[str | None]) -> list[str]:
    """Each row's image. Where a name fits several, the rest of the row may tell which."""
    home, files = table.home, []
    for row, cell in enumerate(table.images.cells):
        found = find(cell, home)
        if len(found) > 1:
            hints = (home.rstrip("/"), *(column.cells[row] for column in table.columns))
            narrowed = (find(f"{hint}/{cell}", "") for hint in hints if hint)
            found = min((fewer for fewer in narrowed if fewer), key=len, default=found)
        if len(found) > 1 and home:
            found = [file for file in found if file.startswith(home)] or found
        if len(found) > 1 and splits[row]:
            found = [f for f in found if splits[row] in map(split_of, f.split("/")[:-1])] or found
        if len(found) > 1:
            raise WidthtuneError(
                f"{table.place(row)}: {cell!r} could be {found[0]} or {found[1]}. Give its folder "
                "and extension too."
            )
        files.append(found[0])
    table.check_decoded(cell for _, cell in table.absent)
    return files
