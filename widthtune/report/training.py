"""What a full training came to."""

from rich.console import Group, RenderableType

from widthtune.quantities import count_text, seconds_text
from widthtune.report.data import data_lines
from widthtune.report.text import Command, bullets, literal, section
from widthtune.training.saved import Trained


def training_report(trained: Trained) -> RenderableType:
    cut = f", cut after {trained.cut}" if trained.cut else ""
    verdict = (
        f"{trained.task.model_name} at width {trained.width:g} and {trained.resolution} px{cut}: "
        f"{trained.accuracy:.1%} validation accuracy"
    )
    details = (
        f"{trained.balanced_accuracy:.1%} as a mean over classes. {count_text(trained.params)} "
        f"parameters, {count_text(trained.macs)} MACs. {trained.epochs:g} epochs "
        f"({trained.recipe.steps:,} steps) of {trained.recipe.optimizer} at a peak rate of "
        f"{trained.recipe.lr:g}, in {seconds_text(trained.seconds)}."
    )
    parts: list[RenderableType] = [literal(verdict, "bold"), literal(details)]
    if trained.warnings:
        parts.append(section("Warnings", bullets(trained.warnings), style="bold yellow"))
    if trained.data:
        parts.append(section("Data", bullets(data_lines(trained.data, trained.task.augmentation))))
    return Group(
        *parts,
        section("To use it"),
        Command(f"model, preprocess, classes = widthtune.load({str(trained.directory)!r})"),
        Command('classes[model(preprocess("image.jpg")[None]).argmax()]'),
    )
