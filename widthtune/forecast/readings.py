"""What the short runs of one size measured, and how far two sizes can be told apart."""

from dataclasses import dataclass
from math import hypot, log, sqrt
from statistics import fmean

from widthtune.forecast.space import Size
from widthtune.training.trial import Trial

SEED_NOISE = 0.02  # of the error rate, between two seeds of a short run
SIGNIFICANT = 1.5  # standard errors
GROWTH = 2.0  # a gain in log error is about this much larger in full training
_LEAST_ERROR = 0.002


@dataclass(frozen=True)
class Reading:
    """The trials of one size, pooled."""

    size: Size
    trials: tuple[Trial, ...]

    @property
    def accuracy(self) -> float:
        return fmean(trial.balanced_accuracy or 0 for trial in self.trials)

    @property
    def errors(self) -> float:
        return max(1 - self.accuracy, _LEAST_ERROR)

    @property
    def spread(self) -> float:
        """The standard error of `accuracy`. More seeds bring no more validation images."""
        seeds = SEED_NOISE * self.errors / sqrt(len(self.trials))
        return hypot(self.trials[0].error or 0, seeds)

    @property
    def saturation(self) -> float | None:
        means = [trial.mean_saturation for trial in self.trials if trial.mean_saturation]
        return fmean(means) if means else None


@dataclass(frozen=True)
class Step:
    """From a smaller size to a larger one. `doubt` scales the noise."""

    low: Reading
    high: Reading
    doubt: float

    @property
    def difference(self) -> float:
        return self.high.accuracy - self.low.accuracy

    @property
    def noise(self) -> float:
        """The difference in accuracy that chance explains."""
        return self.doubt * SIGNIFICANT * hypot(self.low.spread, self.high.spread)

    @property
    def gain(self) -> float:
        """The fall in the logarithm of the error rate."""
        return log(self.low.errors / self.high.errors)

    @property
    def clear_gain(self) -> float:
        """A difference within noise is not a reason."""
        return self.gain if abs(self.difference) > self.noise else 0.0

    def allowed(self, expected: float) -> float:
        """An expected gain in full training, brought within what the measured one allows."""
        margin = self.noise / max(self.low.errors, self.high.errors)
        most = self.gain + margin
        return min(max(expected, self.gain - margin), max(most, GROWTH * most))
