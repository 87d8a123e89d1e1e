"""What every evaluation has, whether of classes, tags or numbers."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from widthtune.data.source import SkippedFile
from widthtune.errors import WidthtuneError
from widthtune.files import replace_file, user_path
from widthtune.records import FORMAT
from widthtune.training import saved
from widthtune.training.metrics import Score

Z = 1.96


@dataclass(frozen=True, repr=False)
class Scored[Outcome: Any](ABC):
    """Every figure follows from `outcomes`, of which there is one for each image.

    An outcome has the image's `file`, `name` and `trained_on`.
    """

    trained: saved.Trained
    data: str
    held_out: bool  # whether these are the model's own validation images
    outcomes: tuple[Outcome, ...]
    skipped_files: tuple[SkippedFile, ...]
    notes: tuple[str, ...]
    thumbnails: tuple[np.ndarray | None, ...] = field(compare=False)  # of the first `mistakes`

    @property
    def classes(self) -> tuple[str, ...]:
        return self.trained.classes

    @property
    def files(self) -> list[str]:
        return [one.file for one in self.outcomes]

    @abstractmethod
    def scored(self, outcomes: Sequence[Outcome]) -> Score: ...

    @abstractmethod
    def worst_first(self) -> list[int]:
        """The places of the mistakes among `outcomes`."""

    @abstractmethod
    def _details(self) -> dict[str, Any]: ...

    @cached_property
    def _score(self) -> Score:
        return self.scored(self.outcomes)

    @property
    def score(self) -> float:
        """The mean over the classes, tags or numbers that can be scored here."""
        return self._score.value

    @property
    def interval(self) -> tuple[float, float]:
        """The score's, at 95%."""
        reach = Z * self._score.error
        least = -np.inf if self.trained.target.kind == "number" else 0.0
        return max(least, self.score - reach), min(1.0, self.score + reach)

    @cached_property
    def mistakes(self) -> list[Outcome]:
        """Those that the model was surest of, or furthest off in, come first."""
        return [self.outcomes[place] for place in self.worst_first()]

    @property
    def trained_on(self) -> int | None:
        """How many of the images the model was trained on. None if its folder does not tell."""
        seen = [one.trained_on for one in self.outcomes]
        return None if None in seen else seen.count(True)

    @property
    def unseen_score(self) -> float | None:
        """On the images that were not trained on, if there are any."""
        unseen = [one for one in self.outcomes if one.trained_on is False]
        try:
            return self.scored(unseen).value if unseen else None
        except WidthtuneError:  # their tags or numbers are all alike
            return None

    def to_dict(self) -> dict[str, Any]:
        trained = self.trained
        return {
            "format": FORMAT,
            "model": trained.task.model_name,
            "directory": str(trained.directory),
            "data": self.data,
            "held_out": self.held_out,
            "images": len(self.outcomes),
            "metric": trained.metric,
            "score": self.score,
            "interval": list(self.interval),
            "trained_on": self.trained_on,
            "unseen_score": self.unseen_score,
            "classes": list(self.classes),
            **self._details(),
            "mistakes": [asdict(one) for one in self.mistakes],
            "files": self.files,
            "skipped_files": [asdict(file) for file in self.skipped_files],
            "notes": list(self.notes),
        }

    def save_html(self, path: str | os.PathLike[str]) -> None:
        from widthtune.report.html import evaluation_page

        replace_file(user_path(path), evaluation_page(self).encode(errors="backslashreplace"))

    def _repr_html_(self) -> str:
        from widthtune.report.html import evaluation_page, framed

        return framed(evaluation_page(self))

    def __repr__(self) -> str:
        score = self.trained.target.metric.text(self.score)
        return f"<Evaluation: {score} on {len(self.outcomes):,} images of {self.data}>"

    def __str__(self) -> str:
        from widthtune.report.evaluation import evaluation_report
        from widthtune.report.text import as_text

        return as_text(evaluation_report(self))
