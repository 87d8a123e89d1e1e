"""An evaluation of tags or numbers."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from widthtune.trained.outcomes import Scored
from widthtune.trained.predictor import LIKELY
from widthtune.training.metrics import Score
from widthtune.training.targets import Numbers

MOST_MISTAKES = 100  # of numbers, in which every answer is somewhat off


@dataclass(frozen=True, slots=True)
class ValuesOutcome:
    """`truth` and `values` follow the model's outputs."""

    file: str
    name: str  # within the data
    truth: tuple[float | None, ...]  # None if it is not known
    values: tuple[float, ...]  # the model's probabilities or numbers
    trained_on: bool | None


@dataclass(frozen=True)
class OutputScore:
    name: str
    images: int  # that have the tag, or whose number is known
    score: float | None  # average precision or R²; None if it can't be scored here
    mean_error: float | None = None  # of a number: absolute, in the user's units
    recall: float | None = None  # of a tag, as `predict` gives it
    precision: float | None = None


def _arrays(outcomes: Sequence[ValuesOutcome]) -> tuple[np.ndarray, np.ndarray]:
    """The answers, and the truth with NaN for what is not known."""
    values, truth = zip(*((one.values, one.truth) for one in outcomes), strict=True)
    return np.array(values), np.array(truth, float)


class ValuesEvaluation(Scored[ValuesOutcome]):
    def scored(self, outcomes: Sequence[ValuesOutcome]) -> Score:
        return self.trained.target.score(*_arrays(outcomes))

    def misses(self, outcomes: Sequence[ValuesOutcome]) -> np.ndarray:
        """How far off each answer is: in probability, or in standard deviations."""
        target = self.trained.target
        scale = [std or np.inf for std in target.std] if isinstance(target, Numbers) else 1
        return np.nan_to_num(np.abs(np.subtract(*_arrays(outcomes))) / scale)

    def worst_first(self) -> list[int]:
        worst = self.misses(self.outcomes).max(1)
        count = (worst > LIKELY).sum() if self.trained.target.kind == "tags" else MOST_MISTAKES
        return np.argsort(-worst, kind="stable")[:count].tolist()

    @cached_property
    def per_output(self) -> list[OutputScore]:
        (values, truth), score, outputs = _arrays(self.outcomes), self._score, []
        for at, name in enumerate(self.classes):
            known, has = ~np.isnan(truth[:, at]), truth[:, at] == 1
            output = OutputScore(name, int(known.sum()), score.each[at])
            if score.mean_errors:
                outputs.append(replace(output, mean_error=score.mean_errors[at]))
                continue
            given = known & (values[:, at] > LIKELY)
            recall, precision = (
                float((has & given).sum() / of.sum()) if of.any() else None for of in (has, given)
            )
            outputs.append(
                replace(output, images=int(has.sum()), recall=recall, precision=precision)
            )
        return outputs

    def _details(self) -> dict[str, Any]:
        return {"per_output": list(map(asdict, self.per_output))}
