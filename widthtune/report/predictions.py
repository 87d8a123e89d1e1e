"""Predictions as a table, JSON or CSV, written a row at a time so that none is kept."""

import csv
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, astuple, fields
from typing import TextIO

from rich.cells import cell_len, set_cell_size

from widthtune.records import FORMAT
from widthtune.report.text import literal, percent
from widthtune.trained.prediction import Prediction

_FORMULA = "=", "+", "-", "@", "\t", "\r", "\n"


def write_table(predictions: Iterable[Prediction], classes: Sequence[str], out: TextIO) -> None:
    """The file comes last, where its length does not matter."""
    width = max(cell_len(literal(name).plain) for name in ("Label", *classes))

    def line(label: str, probability: str, file: str | None) -> None:
        name = set_cell_size(literal(label).plain, width)
        out.write(f"{name}  {probability:>11}  {literal(file).plain}\n")

    for number, one in enumerate(predictions):
        if not number:
            line("Label", "Probability", "File")
        file = f"{one.file} (can't be read: {one.error})" if one.error else one.file
        line(one.label or "-", percent(one.probability, 1), file)


def write_json(predictions: Iterable[Prediction], classes: Sequence[str], out: TextIO) -> None:
    start = f'{{"format": {FORMAT}, "classes": {json.dumps(classes)}, "predictions": ['
    for number, one in enumerate(predictions):
        record = {key: value for key, value in asdict(one).items() if key != "error" or value}
        out.write((", " if number else start) + json.dumps(record))
    out.write("]}\n")


def write_csv(predictions: Iterable[Prediction], out: TextIO) -> None:
    """A spreadsheet would run a name that starts as a formula does, so it gets an apostrophe."""
    writer = csv.writer(out)
    for number, one in enumerate(predictions):
        if not number:
            writer.writerow(column.name for column in fields(Prediction))
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA) else cell
            for cell in astuple(one)
        )
