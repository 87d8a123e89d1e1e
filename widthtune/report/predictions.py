"""Predictions as a table, JSON or CSV, written a row at a time so that none is kept."""

import csv
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import TextIO

from rich.cells import cell_len

from widthtune.records import FORMAT
from widthtune.report.text import amount, literal, percent
from widthtune.trained.prediction import Prediction
from widthtune.training.targets import Target

_COLUMNS = "file", "label", "probability", "error"
_TAGS_WIDTH, _NUMBER_WIDTH = 40, 10
_FORMULA = "=", "+", "-", "@", "\t", "\r", "\n"


def write_table(predictions: Iterable[Prediction], target: Target, out: TextIO) -> None:
    """The file comes last, where its length does not matter."""
    headings = {"class": ["Label", "Probability"], "tags": ["Tags"], "number": [*target.names]}
    names = [literal(name).plain for name in headings[target.kind]]
    longest = max(cell_len(literal(name).plain) for name in target.names)
    least = {"class": [longest, 0], "tags": [_TAGS_WIDTH], "number": [_NUMBER_WIDTH] * len(names)}
    widths = [max(cell_len(a), b) for a, b in zip(names, least[target.kind], strict=True)]

    def line(cells: Sequence[str], file: str | None) -> None:
        for at, (cell, width) in enumerate(zip(cells, widths, strict=True)):
            text = literal(cell).plain
            gap = " " * (width - cell_len(text))
            out.write(f"{gap}{text}  " if at or target.kind == "number" else f"{text}{gap}  ")
        out.write(f"{literal(file).plain}\n")

    for number, one in enumerate(predictions):
        if not number:
            line(names, "File")
        file = f"{one.file} (can't be read: {one.error})" if one.error else one.file
        line(["-"] * len(names) if one.error else _cells(one), file)


def _cells(one: Prediction) -> list[str]:
    if one.values is None:
        return [one.label or "", percent(one.probability, 1)]
    if one.tags is None:
        return [*map(amount, one.values.values())]
    return [", ".join(f"{tag} {percent(one.values[tag])}" for tag in one.tags) or "(none)"]


def write_json(predictions: Iterable[Prediction], target: Target, out: TextIO) -> None:
    start = f'{{"format": {FORMAT}, "classes": {json.dumps(target.names)}, "predictions": ['
    for number, one in enumerate(predictions):
        record = {
            key: value
            for key, value in asdict(one).items()
            if value is not None or key in _COLUMNS[:3]
        }
        out.write((", " if number else start) + json.dumps(record))
    out.write("]}\n")


def write_csv(predictions: Iterable[Prediction], target: Target, out: TextIO) -> None:
    """A spreadsheet would run a name that starts as a formula does, so it gets an apostrophe."""
    writer, names = csv.writer(out), () if target.kind == "class" else target.names

    def line(*cells: object) -> None:
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA) else cell
            for cell in cells
        )

    columns = {"class": _COLUMNS, "tags": ("file", "label", "error"), "number": ("file", "error")}
    *first, last = columns[target.kind]
    for number, one in enumerate(predictions):
        if not number:
            line(*first, *names, last)
        values = map((one.values or {}).get, names)
        line(*(getattr(one, column) for column in first), *values, one.error)
