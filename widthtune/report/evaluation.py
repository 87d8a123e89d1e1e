"""An evaluation in words and tables, for the terminal and for the HTML page."""

from typing import Any

from rich.console import Group, RenderableType

from widthtune.errors import some
from widthtune.report import values
from widthtune.report.text import bullets, literal, percent, section, table
from widthtune.report.training import model_name, score_text
from widthtune.trained.by_class import Evaluation
from widthtune.trained.by_output import ValuesEvaluation
from widthtune.trained.outcomes import Scored

MOST_CLASSES, MOST_LISTED = 30, 10
MOST_IN_MATRIX, MOST_IN_PAGE = 10, 50  # classes; beyond, the commonest confusions are listed
CLASS_NOTE = (
    "Recall is the share of a class's images that it finds; precision, the share of its answers "
    "of that class that are right."
)


def verdict(result: Scored[Any]) -> str:
    metric = result.trained.target.metric
    score, (low, high) = (
        f"{metric.text(result.score)} {metric.name}",
        map(metric.text, result.interval),
    )
    if isinstance(result, Evaluation):
        score = score_text(result.score, [one.images for one in result.per_class])
    return f"{score} (95% interval: {low} to {high})"


def headline(result: Scored[Any]) -> str:
    count = len(result.outcomes)
    images = "images that it held out from" if result.held_out else "images of"
    unseen = " None of them was trained on." * (result.trained_on == 0)
    right = ""
    if isinstance(result, Evaluation):
        right = f": {count - len(result.mistakes):,} are right ({result.accuracy:.1%})"
    return f"{model_name(result.trained)}, on {count:,} {images} {result.data}{right}.{unseen}"


def warnings(result: Scored[Any]) -> list[str]:
    if result.trained_on is None and not result.held_out:
        return [
            "A folder of format 1 does not list its training images. If it was trained on any of "
            "these, the score is flattered."
        ]
    if not result.trained_on:
        return []
    rest = (
        "Give images that it has not seen."
        if result.unseen_score is None
        else f"On the others it scores {result.trained.target.metric.text(result.unseen_score)}."
    )
    return [
        f"The model was trained on {result.trained_on:,} of these {len(result.outcomes):,} images, "
        f"which flatters the score. {rest}"
    ]


def notes(result: Scored[Any]) -> list[str]:
    lines = list(result.notes)
    if isinstance(result, ValuesEvaluation):
        lines += values.notes(result)
    if isinstance(result, Evaluation) and (
        absent := [c.name for c in result.per_class if not c.images]
    ):
        lines.append(f"Not in the score, as they have no images here: {some(absent)}.")
    if skipped := result.skipped_files:
        files = some((f"{file.name} ({file.reason})" for file in skipped), 3)
        lines.append(f"Skipped files: {files}.")
    return lines


def class_rows(result: Evaluation) -> list[list[str]]:
    """Under their headings, and the weakest first."""
    classes = sorted((one for one in result.per_class if one.images), key=lambda c: c.recall or 0)
    return [["Class", "Images", "Recall", "Precision", "Mistaken for"]] + [
        [
            c.name,
            f"{c.images:,}",
            percent(c.recall, 1),
            percent(c.precision, 1),
            c.mistaken_for or "",
        ]
        for c in classes
    ]


def confused_rows(result: Evaluation, most: int) -> list[list[str]]:
    pairs = result.confused[:most]
    return [["Class", "Answer", "Images"]] + [[*pair, f"{count:,}"] for pair, count in pairs]


def _table(rows: list[list[str]], *left: int) -> RenderableType:
    made = table(*rows[0], left=left)
    for row in rows[1:]:
        made.add_row(*map(literal, row))
    return made


def _confusion(result: Evaluation) -> list[RenderableType]:
    if len(result.classes) > MOST_IN_MATRIX:
        rows = confused_rows(result, MOST_LISTED)
        return [section("Commonest confusions", _table(rows, 0, 1))] if rows[1:] else []
    rows = [["", "Class", *map(str, range(len(result.classes)))]]
    for number, (name, counts) in enumerate(zip(result.classes, result.confusion, strict=True)):
        rows.append([str(number), name, *(str(count or ".") for count in counts)])
    return [section("Confusion: rows are true classes, and columns answers", _table(rows, 1))]


def _by_output(result: ValuesEvaluation) -> list[RenderableType]:
    rows, mistakes = values.output_rows(result), result.mistakes[:MOST_LISTED]
    more = len(rows) - 1 - MOST_CLASSES
    note = f"{more:,} more are in --json and --html. " * (more > 0) + values.output_note(result)
    outputs = _table(rows[: 1 + MOST_CLASSES], 0)
    parts: list[RenderableType] = [section(values.title(result), outputs, literal(note, "dim"))]
    rows = [["File", "Mistake"], *([one.name, values.mistake(result, one)] for one in mistakes)]
    return parts + [section("Worst mistakes", _table(rows, 0, 1))] * bool(mistakes)


def _by_class(result: Evaluation) -> list[RenderableType]:
    rows, mistakes = class_rows(result), result.mistakes
    more = len(rows) - 1 - MOST_CLASSES
    note = f"{more:,} more are in --json and --html. " * (more > 0) + CLASS_NOTE
    classes = _table(rows[: 1 + MOST_CLASSES], 0, 4)
    parts = [section("Classes, weakest first", classes, literal(note, "dim")), *_confusion(result)]
    if mistakes:
        rows = [["File", "Class", "Answer", "Probability"]]
        rows += [[m.name, m.truth, m.label, percent(m.probability)] for m in mistakes[:MOST_LISTED]]
        title = f"Worst mistakes: the surest {len(rows) - 1} of {len(mistakes):,}"
        parts.append(section(title, _table(rows, 0, 1, 2)))
    return parts


def evaluation_report(result: Scored[Any]) -> RenderableType:
    parts: list[RenderableType] = [literal(verdict(result), "bold"), literal(headline(result))]
    if flattered := warnings(result):
        parts.append(section("Warnings", bullets(flattered), style="bold yellow"))
    if isinstance(result, Evaluation):
        parts += _by_class(result)
    if isinstance(result, ValuesEvaluation):
        parts += _by_output(result)
    if lines := notes(result):
        parts.append(section("Data", bullets(lines)))
    return Group(*parts)
