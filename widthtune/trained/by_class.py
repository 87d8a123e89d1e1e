"""An evaluation of one class for each image."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from widthtune.trained.outcomes import Scored
from widthtune.training.metrics import Score, balanced_accuracy

MOST_IN_MATRIX = 2000  # classes; the matrix grows with their square


@dataclass(frozen=True, slots=True)
class Outcome:
    file: str
    name: str  # within the data
    truth: str
    label: str  # the model's answer
    probability: float
    trained_on: bool | None


@dataclass(frozen=True)
class ClassScore:
    name: str
    images: int
    recall: float | None  # None if it has no image
    precision: float | None  # None if it was never the answer
    mistaken_for: str | None  # the commonest wrong answer


class Evaluation(Scored[Outcome]):
    def scored(self, outcomes: Sequence[Outcome]) -> Score:
        correct = np.array([one.truth == one.label for one in outcomes])
        truths = np.unique([one.truth for one in outcomes], return_inverse=True)[1]
        return balanced_accuracy(correct, truths)

    def worst_first(self) -> list[int]:
        wrong = (place for place, one in enumerate(self.outcomes) if one.label != one.truth)
        return sorted(wrong, key=lambda place: -self.outcomes[place].probability)

    @property
    def accuracy(self) -> float:
        return sum(one.label == one.truth for one in self.outcomes) / len(self.outcomes)

    @cached_property
    def pairs(self) -> Counter[tuple[str, str]]:
        """How often each true class got each answer."""
        return Counter((one.truth, one.label) for one in self.outcomes)

    @property
    def confusion(self) -> list[list[int]]:
        """Rows are true classes, and columns answers."""
        return [[self.pairs[truth, label] for label in self.classes] for truth in self.classes]

    @cached_property
    def per_class(self) -> list[ClassScore]:
        images = Counter(one.truth for one in self.outcomes)
        answered = Counter(one.label for one in self.outcomes)
        usual = {truth: label for (truth, label), _ in self.confused[::-1]}

        def share(name: str, counts: Counter[str]) -> float | None:
            return self.pairs[name, name] / counts[name] if counts[name] else None

        return [
            ClassScore(
                name, images[name], share(name, images), share(name, answered), usual.get(name)
            )
            for name in self.classes
        ]

    @property
    def confused(self) -> list[tuple[tuple[str, str], int]]:
        """Each true class with a wrong answer, and how often; the commonest first."""
        return [(pair, count) for pair, count in self.pairs.most_common() if pair[0] != pair[1]]

    def _details(self) -> dict[str, Any]:
        return {
            "accuracy": self.accuracy,
            "balanced_accuracy": self.score,
            "per_class": list(map(asdict, self.per_class)),
            "confusion": self.confusion if len(self.classes) <= MOST_IN_MATRIX else None,
        }
