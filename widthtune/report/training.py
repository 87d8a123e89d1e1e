"""What a full training came to."""

from collections.abc import Sequence
from math import ceil

from rich.console import Group, RenderableType

from widthtune.errors import for_shell
from widthtune.quantities import count_text, seconds_text
from widthtune.report.data import data_lines
from widthtune.report.text import Command, amount, bullets, literal, section, table
from widthtune.training.saved import Trained

CURVE_ROWS, WEAKEST = 10, 5
_LOSSES = {
    "class": "with label smoothing, so it does not reach 0",
    "tags": "the binary cross-entropy of each tag",
    "number": "the squared error, over the variance of each number",
}
_WEAKEST = {
    "class": ("Weakest classes", "Class", "Images", "Right"),
    "tags": ("Weakest tags", "Tag", "Images", "Average precision"),
    "number": ("Numbers, weakest first", "Number", "Images", "R²", "Mean error, in its units"),
}
_ONE_ANSWER = {
    "class": 'classes[model(preprocess("image.jpg")[None]).argmax()]',
    "tags": 'dict(zip(classes, model(preprocess("image.jpg")[None])[0].sigmoid().tolist()))',
    "number": 'dict(zip(classes, model(preprocess("image.jpg")[None])[0].tolist()))',
}


def curve_note(trained: Trained) -> str:
    kind = trained.target.kind
    score = "the mean over classes" if kind == "class" else trained.metric
    return (
        f"Validation is {score}, and before the last epoch may be of a sample. The loss is that of "
        f"training, {_LOSSES[kind]}."
    )


def model_name(trained: Trained) -> str:
    """Such as `resnet18 at width 0.5 and 128 px, cut after layer3`."""
    return f"{trained.task.model_name} at {trained.label.replace(' at ', ' and ', 1)}"


def score_text(score: float, counts: Sequence[int], kind: str = "accuracy") -> str:
    """`score` is the mean over classes, which is plain accuracy if they are of one size."""
    unequal = len(set(counts) - {0}) != 1
    return f"{score:.1%} {'balanced ' * unequal}{kind}"


def _curve(trained: Trained) -> list[RenderableType]:
    if len(trained.curve) < 2:
        return []
    rows = table("Epoch", "Loss", "Validation", "", left=[3])
    for point in trained.curve[:: -ceil(len(trained.curve) / CURVE_ROWS)][::-1]:
        bar = "#" * round(40 * (point.score or 0))
        rows.add_row(
            f"{point.epoch:g}", f"{point.loss:.3f}", trained.target.metric.text(point.score), bar
        )
    return [section("Curves", rows, literal(curve_note(trained), "dim"))]


def _weakest(trained: Trained) -> list[RenderableType]:
    counts, kind = trained.data.val_counts if trained.data else (), trained.target.kind
    scores = zip(trained.class_scores, range(len(counts)), strict=False)  # none, if old
    shown = (
        entry for entry in scores if entry[0] is not None and (entry[0] < 1 or kind == "number")
    )
    weak = sorted(shown, key=lambda entry: (entry[0], trained.classes[entry[1]]))
    title, *headings = _WEAKEST[kind]
    rows = table(*headings, left=[0])
    for score, at in weak[:WEAKEST]:
        figures = trained.target.metric.text(score), *map(amount, trained.mean_errors[at : at + 1])
        rows.add_row(literal(trained.classes[at]), f"{counts[at]:,}", *figures)
    return [section(title, rows)] if weak else []


def training_report(trained: Trained) -> RenderableType:
    counts = trained.data.val_counts if trained.data else ()
    score, right = f"validation {trained.metric} {trained.target.metric.text(trained.score)}", ""
    if trained.accuracy is not None:
        score = score_text(trained.score, counts, "validation accuracy")
        right = f"{trained.accuracy:.1%} of all validation images are right. "
    verdict = f"{model_name(trained)}: {score}"
    details = (
        f"{right}{count_text(trained.params)} "
        f"parameters, {count_text(trained.macs)} MACs. {trained.epochs:g} epochs "
        f"({trained.recipe.steps:,} steps) of {trained.recipe.optimizer} at a peak rate of "
        f"{trained.recipe.lr:g}, in {seconds_text(trained.seconds)}."
    )
    parts: list[RenderableType] = [literal(verdict, "bold"), literal(details)]
    if trained.warnings:
        parts.append(section("Warnings", bullets(trained.warnings), style="bold yellow"))
    if trained.data:
        lines = data_lines(trained.data, trained.task.augmentation, trained.resolution)
        parts.append(section("Data", bullets(lines)))
    folder = str(trained.directory)
    return Group(
        *parts,
        *_curve(trained),
        *_weakest(trained),
        section("Next"),
        Command(for_shell("widthtune", "evaluate", folder, "--html", "evaluation.html")),
        Command(for_shell("widthtune", "predict", folder, "image.jpg")),
        Command(for_shell("widthtune", "export", folder, "--onnx", "model.onnx")),
        section("In Python"),
        Command(f"model, preprocess, classes = widthtune.load({folder!r})"),
        Command(_ONE_ANSWER[trained.target.kind]),
    )
