"""What a search returns and saves."""

import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from widthtune.data.images import Summary
from widthtune.errors import WidthtuneError
from widthtune.files import replace_file, user_path
from widthtune.forecast.confidence import Confidence
from widthtune.forecast.space import Budget, Cost
from widthtune.models.builder import Builder
from widthtune.models.catalogue import ModelLike, find_family
from widthtune.models.receptive_field import ReceptiveField
from widthtune.records import FORMAT, SETTINGS, plain, read_json, typed, write_json
from widthtune.search.since import still_there, val_beside, with_changes_noted
from widthtune.settings import Schedule
from widthtune.training.full import train
from widthtune.training.saved import Trained
from widthtune.training.task import Task
from widthtune.training.trial import Trial

RESULT = "result.json"


@dataclass(frozen=True)
class Option(Cost):
    """`expected` is in points of final accuracy above the choice, if there is evidence."""

    trained: bool
    expected: float | None = None
    interval: tuple[float, float] | None = None  # meant to hold four of five true differences
    full_accuracy: float | None = None  # only after `verify`


def _from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """It gave points lost with no interval, and said only in words whether the band applied."""
    for option in filter(None, map(record.get, ("choice", "stock", "smaller", "larger"))):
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
    data: Summary
    channels: int
    budget: Budget
    schedule: Schedule
    seed: int
    device: str
    directory: Path
    whole: Option | None = None  # the best uncut network, if the choice is cut
    kept_layers: tuple[str, ...] | None = None  # those before the cut
    band_applies: bool = False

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
    def resolution(self) -> int:
        return self.choice.resolution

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

    def holding(self, model: ModelLike) -> "Recommendation":
        """Keep the model as it was passed; a Python object can't be saved with the rest."""
        object.__setattr__(self, "_model", model)
        return self

    def _source(self, model: ModelLike | None) -> ModelLike:
        source = getattr(self, "_model", self.task.model) if model is None else model
        if source is None:
            raise WidthtuneError(
                f"{self.task.model_name} was given as a Python object, so pass it again as `model`."
            )
        return source

    def train(self, model: ModelLike | None = None, data: Any = None, **changes: Any) -> Trained:
        """Train the advised size in full, under this result's folder. Takes `train`'s keywords."""
        task = self.task
        if data is None and task.data is None:
            raise WidthtuneError(
                "The data was given as a Python object, so pass it again as `data`."
            )
        settings: dict[str, Any] = self.choice.axes() | {"seed": self.seed}
        del settings["model"]
        settings |= {"val": val_beside(data, task), "pretrained": task.pretrained}
        settings |= (
            asdict(task.options) | asdict(task.augmentation) | asdict(self.schedule) | changes
        )
        data = still_there(task) if data is None else data
        trained = train(self._source(model), data, under=self.directory, **settings)
        return with_changes_noted(trained, task, self.data)

    def build_model(self, model: ModelLike | None = None) -> nn.Module:
        """A new model of the advised size. A loaded result needs a Python object passed again."""
        classes = len(self.data.classes)
        builder = Builder(
            find_family(self._source(model), self.task.pretrained),
            classes,
            self.channels,
            self.task.pretrained,
        )
        return builder.for_training(self.choice)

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
            )
        }
        record = {"format": FORMAT, **headline, **plain(self)}
        return record | {"trials": [trial.to_dict() for trial in self.trials]}

    def save(self, path: str | os.PathLike[str]) -> None:
        write_json(user_path(path), self.to_dict())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Recommendation":
        """From a search's folder, or a file that `save` wrote."""
        path = user_path(path)
        if path.is_dir() and not (path / RESULT).exists():
            raise WidthtuneError(
                f"{path} holds no result. Name the folder that `widthtune recommend` printed; if "
                "that search was cut short, run it again."
            )
        record = read_json(path / RESULT if path.is_dir() else path)
        record["trials"] = [Trial.from_dict(trial) for trial in record.get("trials", [])]
        result = typed(cls, _from_format_1(record) if record["format"] == 1 else record)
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
