"""What a search asks of a forecast, whether it trains from scratch or fine-tunes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from widthtune.forecast.space import Space
from widthtune.models.variant import Variant
from widthtune.training.trial import Trial

Spaces = Mapping[str, Space]  # by the model's name
Confidence = Literal["high", "medium", "low"]

FRONT_POINTS = 8
FRONT_STEP = 1.5  # the least ratio between the costs of two of them
FRONT_GAIN = 0.003  # and the least fall in the error rate


class Next(NamedTuple):
    variant: Variant
    steps: int
    lr: float | None = None  # None for the model's usual rate


@dataclass(frozen=True)
class Difference:
    """In points of the metric, after full training."""

    expected: float
    low: float
    high: float


@dataclass(frozen=True)
class Assessment:
    confidence: Confidence
    warnings: tuple[str, ...]


class Outlook(ABC):
    """A pure function of the trials. `errors` is empty until a run has learned something."""

    errors: Mapping[Variant, float]  # expected after full training, as shares
    trained: set[Variant]

    def __init__(self, spaces: Spaces, trials: Sequence[Trial]) -> None:
        self.spaces, self.trials = spaces, trials
        self.space = next(iter(spaces.values()))  # for what all of them share

    @abstractmethod
    def choice(self) -> Variant: ...

    @abstractmethod
    def upcoming(self) -> list[Next]:
        """Runs that can go side by side; none once the search is over."""

    @abstractmethod
    def difference(self, variant: Variant, other: Variant) -> Difference:
        """How much more accurate `variant` should end than `other`."""

    @abstractmethod
    def beside(self) -> tuple[Variant | None, Variant | None, Variant | None]:
        """A smaller variant than the choice, a larger, and the best whole one if it is cut."""

    @abstractmethod
    def front(self) -> list[Variant]:
        """The most accurate for each cost, cheapest first."""

    @abstractmethod
    def reasons(self) -> list[str]: ...

    @abstractmethod
    def assess(self, finished: bool, budget_used: float) -> Assessment: ...

    @abstractmethod
    def mean_saturation(self) -> float | None:
        """Of the choice."""

    def band_applies(self) -> bool:
        return False

    def behind(self, variant: Variant) -> bool:
        """Whether it is too unlikely to be the answer for a longer run."""
        return False

    def lr(self, model: str) -> float | None:
        """The rate for full training, if the search has found that the usual one won't do."""
        return None

    def original(self) -> Variant | None:
        """The user's trained model, if the search starts from one."""
        return None

    def least_score(self) -> float | None:
        """What the choice must reach in full, if that has been promised."""
        return None

    def macs(self, variant: Variant) -> int:
        return self.spaces[variant.model].macs(variant)

    def _front_of(self, variants: Iterable[Variant]) -> list[Variant]:
        """Thinned out, to the few around the choice that differ enough to be worth a line."""
        choice = self.choice()

        def cost(variant: Variant) -> int:
            space = self.spaces[variant.model]
            by_params = space.pretrained and space.limits == ("params",)
            return space.params(variant) if by_params else space.macs(variant)

        ranked = sorted({*variants} - {choice}, key=lambda v: (self.errors[v], cost(v), v.label))
        kept = [choice]
        for variant in ranked:
            if all(
                cost(variant) * FRONT_STEP <= cost(other)
                or (cost(variant) > cost(other) and self._gains(variant, other))
                for other in kept
            ):
                kept.append(variant)
        kept.sort(key=cost)
        first = max(0, min(kept.index(choice) - FRONT_POINTS // 2, len(kept) - FRONT_POINTS))
        return kept[first : first + FRONT_POINTS]

    def _gains(self, variant: Variant, other: Variant) -> bool:
        return self.errors[variant] + FRONT_GAIN <= self.errors[other]
