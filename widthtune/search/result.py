"""What a search returns and saves."""

import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from widthtune.data.images import Summary
from widthtune.errors import WidthtuneError
from widthtune.files import replace_file, user_path
from widthtune.forecast.outlook import Confidence
from widthtune.forecast.space import Budget, Cost
from widthtune.models.builder import Builder
from widthtune.models.catalogue import ModelLike, find_family
from widthtune.models.receptive_field import ReceptiveField
from widthtune.progress import silent
from widthtune.records import FORMAT, SETTINGS, plain, read_json, typed, write_json
from widthtune.scores import METRICS, OWN, Metric
from widthtune.search.since import still_there, val_beside, with_changes_noted
from widthtune.settings import Schedule, Setup
from widthtune.shapes import Size
from widthtune.training.full import train
from widthtune.training.recipe import Recipe, tuning_sample
from widthtune.training.saved import Trained
from widthtune.training.start import open_job
from widthtune.training.task import Task
from widthtune.training.trial import Run, Trial, untouched

RESULT = "result.json"
_OPTIONS = "choice", "stock", "smaller", "larger", "whole"


@dataclass(frozen=True)
class Option(Cost):
    """`expected` is in points of the final score above the choice, if there is evidence."""

    trained: bool
    expected: float | None = None
    interval: tuple[float, float] | None = None  # meant to hold four of five true differences
    full_accuracy: float | None = None  # the score, by any metric; only after `verify`


def _from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """It gave points lost with no interval, and said only in words whether the band applied."""
    for option in filter(None, map(record.get, _OPTIONS)):
        option["expected"] = option.get("loss") and -option["loss"]
    reasons = record.get("reasons", ())
    return record | {"band_applies": any(", mean saturation is" in text for text in reasons)}


@dataclass(frozen=True)
class Recommendation:
    choice: Option
    stock: Option | None
    smaller: Option | None
    larger: Option | None
    mean_saturation: float | None
    confidence: Confidence
    reasons: tuple[str, ...]
    warnings: tuple[str, ...]
    finished: bool
    trials: tuple[Trial, ...]
    receptive_fields: dict[str, ReceptiveField]
    task: Task
    data: Summary | None  # None if an objective did the training
    channels: int
    budget: Budget
    schedule: Schedule
    seed: int
    device: str
    directory: Path
    whole: Option | None = None  # the best uncut network, if the choice is cut
    kept_layers: tuple[str, ...] | None = None  # those before the cut
    band_applies: bool = False
    front: tuple[Option, ...] = ()  # the most accurate for each cost, also beyond the budget
    expected_score: float | None = None  # of the choice after full training, roughly
    weights: dict[str, str] = field(default_factory=dict)  # each model's, with their licence
    lr: float | None = None  # for AdamW, if the search found the usual rate too high
    least_score: float | None = None  # that is within the tolerance of the user's own model
    num_classes: int | None = None  # the model's outputs; None for its own

    @property
    def full_schedule(self) -> Schedule:
        """With the rate that was found, unless the user set one or chose another optimizer."""
        ours = self.schedule.optimizer == "adamw" and not self.schedule.lr
        return replace(self.schedule, lr=self.lr) if ours else self.schedule

    @property
    def model(self) -> str:
        return self.task.model_name

    @property
    def cut(self) -> str | None:
        return self.choice.cut

    @property
    def input(self) -> list[int]:
        return self.choice.input

    @property
    def width(self) -> float:
        return self.choice.width

    @property
    def resolution(self) -> Size:
        """A whole number for a square, or else height and width."""
        return self.choice.resolution

    @property
    def metric(self) -> str:
        """Of every score in it."""
        return self.scoring.name

    @property
    def scoring(self) -> Metric:
        return METRICS[self.data.target] if self.data else OWN

    @property
    def params(self) -> int:
        return self.choice.params

    @property
    def macs(self) -> int:
        return self.choice.macs

    @property
    def predicted(self) -> bool:
        """Whether the advised size was never trained."""
        return not self.choice.trained

    def holding(self, model: ModelLike) -> Recommendation:
        """Keep the model as it was passed; a Python object can't be saved with the rest."""
        object.__setattr__(self, "_model", model)
        return self

    def _source(self, model: ModelLike | None) -> ModelLike:
        given = (model, getattr(self, "_model", None), self.task.model)
        source = next((each for each in given if each is not None), None)
        if source is None:
            raise WidthtuneError(
                f"{self.task.model_name} was given as a Python object, so pass it again as `model`."
            )
        return source

    def _settings(self, data: Any) -> dict[str, Any]:
        """The keywords that open the search's job again."""
        task = self.task
        if data is None and task.data is None:
            raise WidthtuneError(
                "The data was given as a Python object, so pass it again as `data`."
            )
        start = asdict(task.start) if task.start.checkpoint else {"pretrained": task.pretrained}
        where = {"data": still_there(task) if data is None else data, "val": val_beside(data, task)}
        return (
            start | where | asdict(task.options) | asdict(task.augmentation) | {"seed": self.seed}
        )

    def train(self, model: ModelLike | None = None, data: Any = None, **changes: Any) -> Trained:
        """Train the advised size in full, under this result's folder. Takes `train`'s keywords."""
        if not self.data:
            raise WidthtuneError("Your objective did the training. Give it result.build_model().")
        schedule = self.schedule if "optimizer" in changes else self.full_schedule
        settings = self._settings(data) | self.choice.axes() | asdict(schedule) | changes
        settings["model"] = self._source(model)
        trained = train(**settings, under=self.directory)
        if self.least_score and trained.score < self.least_score - 1e-9:
            short = (
                f"It ends {100 * (self.least_score - trained.score):.1f} points beyond the "
                "tolerance of your own model. Keep that one, or train for longer with --epochs."
            )
            trained = replace(trained, warnings=(short, *trained.warnings))
        return with_changes_noted(trained, self.task, self.data)

    def build_model(self, model: ModelLike | None = None, data: Any = None) -> nn.Module:
        """A new model of the advised size, with the weights that it inherits.

        Python objects must be passed again: the model to a loaded result, and the data if weights
        are narrowed.
        """
        task, source, choice = self.task, self._source(model), self.choice
        if not task.start.checkpoint and (choice.width == 1 or not task.pretrained):
            family = replace(find_family(source, task.pretrained), any_output=not self.data)
            builder = Builder(family, self.num_classes, self.channels, task.pretrained)
            return builder.for_training(choice)
        settings = self._settings(data)
        job = open_job(source, settings.pop("data"), Setup.among(settings), settings, silent)
        images, cpu = job.decode(choice.resolution, tuning_sample(0)), torch.device("cpu")
        run = Run(**choice.axes(), recipe=Recipe(0, 0), seed=self.seed)
        return untouched(job.builder, images, run, cpu).model.train()

    def to_dict(self) -> dict[str, Any]:
        headline = {
            key: getattr(self, key)
            for key in (
                "model",
                "width",
                "resolution",
                "input",
                "cut",
                "params",
                "macs",
                "predicted",
                "metric",
            )
        }
        record = {"format": FORMAT, **headline, **plain(self)}
        return record | {"trials": [trial.to_dict() for trial in self.trials]}

    def save(self, path: str | os.PathLike[str]) -> None:
        write_json(user_path(path), self.to_dict())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Recommendation:
        """From a search's folder, or a file that `save` wrote."""
        path = user_path(path)
        if path.is_dir() and not (path / RESULT).exists():
            raise WidthtuneError(
                f"{path} holds no result. Name the folder that `widthtune recommend` printed; if "
                "that search was cut short, run it again."
            )
        record = read_json(path / RESULT if path.is_dir() else path)
        name = record.get("task", {}).get("model_name", "")  # unnamed while a search had only one
        record["trials"] = [Trial.from_dict(trial, name) for trial in record.get("trials", [])]
        for option in filter(None, map(record.get, _OPTIONS)):
            option.setdefault("model", name)
        result = typed(cls, _from_format_1(record) if record["format"] == 1 else record)
        result = replace(result, num_classes=len(result.data.classes)) if result.data else result
        folder = path if path.is_dir() else path.parent
        # Only a copy that `save` put elsewhere goes by the folder that it names.
        own = path == folder or (path.name == RESULT and (folder / SETTINGS).exists())
        return replace(result, directory=folder) if own or not result.directory.is_dir() else result

    def save_html(self, path: str | os.PathLike[str]) -> None:
        from widthtune.report.html import html_report

        replace_file(user_path(path), html_report(self).encode(errors="backslashreplace"))

    def save_plots(self, directory: str | os.PathLike[str], format: str = "png") -> None:
        from widthtune.report.plots import figures, render

        if format not in ("png", "svg"):
            raise WidthtuneError(f"Plots are saved as png or svg, not {format!r}.")
        for name, figure in figures(self).items():
            replace_file(user_path(directory) / f"{name}.{format}", render(figure, format))

    def _repr_html_(self) -> str:
        from widthtune.report.html import framed, html_report

        return framed(html_report(self))

    def __repr__(self) -> str:
        return f"<Recommendation: {self.task.model_name}, {self.choice.label}>"

    def __str__(self) -> str:
        from widthtune.report.recommendation import recommendation_report
        from widthtune.report.text import as_text

        return as_text(recommendation_report(self))
