"""Images whose labels are in a CSV file."""

import csv
import os
import unicodedata
from collections import Counter, defaultdict
from pathlib import Path, PurePosixPath

from charset_normalizer import from_path

from widthtune.data.folders import file_item, files_under, is_image, split_of
from widthtune.data.source import Item, SkippedFile, Source
from widthtune.errors import WidthtuneError

EXTENSIONS = (".csv", ".tsv")
_LABEL_WORDS = ("label", "class", "category", "target", "species", "breed", "diagnosis")
_SPLIT_WORDS = ("split", "set", "subset", "partition", "usage")
_VALIDATION_FLAGS = ("is_valid", "is_val")

Row = tuple[int, list[str]]  # with its line number


def _rows(path: Path) -> list[Row]:
    lines = str(from_path(path).best() or "").lstrip("\ufeff").splitlines(keepends=True)
    filled = [line for line in lines if line.strip(" ,;\t\r\n`")]
    middle = filled[len(filled) // 2 :][:50]  # clear of titles above and totals below
    try:
        delimiter = (
            csv.Sniffer()
            .sniff("\n".join(line.rstrip("\r\n") for line in middle), delimiters=",;\t| ")
            .delimiter
        )
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise WidthtuneError(
            f"{path} is not a table ({error}). It needs a column of file names and one of labels."
        ) from error
    return [(number, cells) for number, cells in rows if "".join(cells).strip("`")]


class _Finder:
    """Finds an image by any ending of its path, in any letter case, with or without extension."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.paths: dict[str, list[str]] = defaultdict(list)
        for path in filter(is_image, files_under(root)):
            parts = path.removeprefix(f"{root}{os.sep}").casefold().split(os.sep)  # noqa: PTH206
            for start in range(len(parts)):
                ending = "/".join(parts[start:])
                self.paths[ending].append(path)
                self.paths[ending.rpartition(".")[0]].append(path)

    def __call__(self, cell: str) -> list[str]:
        cell = cell.replace("\\", "/")
        if is_image(cell) and (exact := self.root / cell).is_file():
            return [os.path.normpath(exact)]
        parts = PurePosixPath(cell.casefold()).parts
        endings = ("/".join(parts[start:]) for start in range(len(parts) if is_image(cell) else 1))
        return next((self.paths[ending] for ending in endings if ending in self.paths), [])


def _column(header: list[str], words: tuple[str, ...], free: list[int]) -> list[int]:
    return [column for word in words for column in free if header[column] == word]


def _label_column(path: Path, header: list[str], free: list[int]) -> int:
    exact = _column(header, tuple(w + ending for w in _LABEL_WORDS for ending in ("", "s")), free)
    loose = [column for column in free if any(word in header[column] for word in _LABEL_WORDS)]
    candidates = exact[:1] if exact and header[exact[0]].startswith("label") else exact
    candidates = candidates or loose or free
    if len(candidates) != 1:
        names = ", ".join(header[column] or f"column {column + 1}" for column in candidates)
        fault = f"several columns that may be the label ({names})" if names else "no labels"
        raise WidthtuneError(f"{path} has {fault}. Head the column of classes `label`.")
    return candidates[0]


def read_table(path: Path, name: str) -> Source:
    """The images lie in the table's folder, or below it."""
    root, rows = path.parent, _rows(path)
    find = _Finder(root)
    # Numbered labels or rows can pass for numbered files; the file column has the most different
    # ones, and after that the most text.
    found: dict[int, set[str]] = defaultdict(set)
    for _, cells in rows:
        for column, cell in enumerate(cells):
            if cell and find(cell):
                found[column].add(cell)
    if not found:
        raise WidthtuneError(f"{path} names no image in {root}. Put it beside or above the images.")
    at = max(found, key=lambda column: (len(found[column]), sum(map(len, found[column]))))
    size = Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
    rows = [(number, cells + [""] * (size - len(cells))) for number, cells in rows]
    first = next(index for index, (_, cells) in enumerate(rows) if cells[at] in found[at])
    above = [
        (index, cells) for index, (_, cells) in enumerate(rows[:first]) if not is_image(cells[at])
    ]
    # A title fills fewer cells than the header does.
    top, titles = max(above, key=lambda row: sum(map(bool, row[1])), default=(-1, [""] * size))
    header, rows = [cell.casefold().replace(" ", "_") for cell in titles], rows[top + 1 :]
    rows = [(number, cells) for number, cells in rows if cells != titles]
    free = [c for c in range(size) if c != at and any(cells[c] for _, cells in rows)]
    flags, named = _column(header, _VALIDATION_FLAGS, free), _column(header, _SPLIT_WORDS, free)
    label_at = _label_column(path, header, [c for c in free if c not in flags + named])

    parts: dict[str | None, list[Item]] = defaultdict(list)
    skipped, spellings = [], _spellings([cells[label_at] for _, cells in rows])
    for number, cells in rows:
        paths, place = find(cells[at]) if cells[at] else [], f"{path.name}, line {number}"
        if len(paths) > 1:
            raise WidthtuneError(
                f"{place}: {cells[at]!r} could be {paths[0]} or {paths[1]}. Give its folder and "
                "extension too."
            )
        if not paths or not cells[label_at]:
            skipped.append(
                SkippedFile(cells[at], f"{'no label' if paths else 'not found'} ({place})")
            )
            continue
        item = file_item(root, paths[0], spellings[cells[label_at]])
        if flags:
            split = "val" if cells[flags[0]].casefold() in ("true", "1", "yes") else "train"
        else:
            words = [cells[named[0]]] if named else Path(item.name).parts[:-1]
            split = next(filter(None, map(split_of, words)), "train")
        parts[split].append(item)
    if len(skipped) > len(rows) / 2:
        raise WidthtuneError(
            f"{len(skipped):,} of {len(rows):,} rows in {path} can't be used, such as "
            f"{skipped[0].name!r}: {skipped[0].reason}. Put the table beside or above its images."
        )
    train, val, test = (
        sorted(parts[split], key=lambda item: (item.label, item.name))
        for split in ("train", "val", "test")
    )
    if not train:  # a table of validation images alone
        return Source(name, val + test, skipped=skipped)
    notes = (
        ["There is no validation split, so the test rows serve as one."] if test and not val else []
    )
    return Source(name, train, val or test, skipped, notes)


def _spellings(labels: list[str]) -> dict[str, str]:
    """`Cat` and `cat.` are one class, under its commonest spelling; `A` and `a` are two."""
    usual: dict[str, str] = {}
    spellings = {}
    for label, _ in Counter(labels).most_common():
        words = " ".join(unicodedata.normalize("NFKC", label).replace("\0", "").split())
        key = words.casefold().rstrip(".") if len(words) > 1 else words
        spellings[label] = usual.setdefault(key, label)
    return spellings
