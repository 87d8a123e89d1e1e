"""What a full training came to."""

from collections.abc import Sequence
from math import ceil

from rich.console import Group, RenderableType

from widthtune.errors import for_shell
from widthtune.quantities import count_text, seconds_text
from widthtune.report.data import data_lines
from widthtune.report.text import Command, bullets, literal, percent, section, table
from widthtune.training.saved import Trained

CURVE_ROWS, WEAKEST = 10, 5
CURVE_NOTE = (
    "Validation is the mean over classes, and before the last epoch may be of a sample. The loss "
    "is that of training, with label smoothing, so it does not reach 0."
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
        rows.add_row(f"{point.epoch:g}", f"{point.loss:.3f}", percent(point.score, 1), bar)
    return [section("Curves", rows, literal(CURVE_NOTE, "dim"))]


def _weakest(trained: Trained) -> list[RenderableType]:
    counts = trained.data.val_counts if trained.data else ()
    classes = zip(trained.class_scores, trained.classes, counts, strict=False)  # none, if old
    weak = sorted(entry for entry in classes if entry[0] is not None and entry[0] < 1)
    rows = table("Class", "Images", "Right", left=[0])
    for recall, name, count in weak[:WEAKEST]:
        rows.add_row(literal(name), f"{count:,}", percent(recall, 1))
    return [section("Weakest classes", rows)] if weak else []


def training_report(trained: Trained) -> RenderableType:
    counts = trained.data.val_counts if trained.data else ()
    verdict = f"{model_name(trained)}: {score_text(trained.score, counts, 'validation accuracy')}"
    details = (
        f"{trained.accuracy:.1%} of all validation images are right. {count_text(trained.params)} "
        f"parameters, {count_text(trained.macs)} MACs. {trained.epochs:g} epochs "
        f"({trained.recipe.steps:,} steps) of {trained.recipe.optimizer} at a peak rate of "
        f"{trained.recipe.lr:g}, in {seconds_text(trained.seconds)}."
    )
    parts: list[RenderableType] = [literal(verdict, "bold"), literal(details)]
    if trained.warnings:
        parts.append(section("Warnings", bullets(trained.warnings), style="bold yellow"))
    if trained.data:
        parts.append(section("Data", bullets(data_lines(trained.data, trained.task.augmentation))))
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
        Command('classes[model(preprocess("image.jpg")[None]).argmax()]'),
    )
