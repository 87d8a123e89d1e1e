"""Each variant's expected error rate after full fine-tuning, from runs of any length.

The logarithm of the error rate is a Gaussian process over model, resolution, cut and width. A run
shows it plus a gap, which is largest for frozen features and shrinks with each step. The gap
differs between models, which is why frozen features alone mislead. A short run has a bias of its
own, as some models start faster than others.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log, log2
from typing import NamedTuple

import numpy as np

from widthtune.forecast.evidence import ERROR_FLOOR, log_error
from widthtune.forecast.outlook import Difference, Spaces
from widthtune.forecast.tuning.constants import FITTED, Constants
from widthtune.models.variant import Variant
from widthtune.training.recipe import FULL_FINE_TUNING

FULL_STEPS = FULL_FINE_TUNING[1]
USUAL_SIDE = 128
_ANY_LEVEL, _LEAST_KEPT = 3.0, 0.2
_OWN_SHARE = 0.5  # of an effect's spread: how far one model may differ from the others in it


class Seen(NamedTuple):
    variant: Variant
    steps: int
    accuracy: float
    error: float  # its standard error


@dataclass(frozen=True)
class Points:
    """Variants as numbers, and how much of the gap is left in each."""

    model: np.ndarray
    size: np.ndarray  # doublings of the whole model's MACs
    resolution: np.ndarray  # doublings
    cut: np.ndarray  # quarters of the layers dropped
    width: np.ndarray  # halvings
    steps: np.ndarray

    @classmethod
    def of(cls, spaces: Spaces, variants: Sequence[Variant], steps: Sequence[int]) -> Points:
        names = {name: number for number, name in enumerate(spaces)}
        rows = [
            (
                names[variant.model],
                log2((space := spaces[variant.model]).usual_macs / 1e8),
                log2(variant.side / USUAL_SIDE),
                4 * space.dropped(variant.cut),
                log2(space.own_width / variant.width),
            )
            for variant in variants
        ]
        model, size, resolution, cut, width = np.array(rows).reshape(-1, 5).T
        return cls(model, size, resolution, cut, width, np.minimum(steps, FULL_STEPS))

    def left(self, constants: Constants) -> np.ndarray:
        half = constants.half_gap_steps
        return (1 - self.steps / FULL_STEPS) * half / (half + self.steps)

    def early(self) -> np.ndarray:
        """How much of a short run's own bias there is in each: none when frozen, or in full."""
        return np.where(self.steps > 0, 1 - self.steps / FULL_STEPS, 0)

    def mean(self, c: Constants) -> np.ndarray:
        full = c.cut_loss * self.cut + c.width_loss * self.width
        full -= c.resolution_gain * self.resolution + c.size_gain * self.size
        gap = c.cut_gap * self.cut + c.width_gap * self.width - c.resolution_gap * self.resolution
        early = c.resolution_bias * self.resolution - c.cut_bias * self.cut
        return (
            full + self.left(c) * gap + self.early() * early + c.gap * (1 - self.steps / FULL_STEPS)
        )


def covariance(a: Points, b: Points, c: Constants) -> np.ndarray:
    def same(axis: str) -> np.ndarray:
        return np.equal.outer(getattr(a, axis), getattr(b, axis))

    model, apart = same("model"), np.subtract.outer(a.resolution, b.resolution)
    effects = c.bend_spread**2 * np.exp(-(apart**2) / 2)
    for axis in ("resolution", "cut", "width"):
        spread = getattr(c, f"{axis}_spread")
        effects += spread**2 * np.outer(getattr(a, axis), getattr(b, axis))
    effects *= 1 + _OWN_SHARE**2 * model
    own = c.own_spread**2 * (model & same("resolution") & same("cut") & same("width"))
    gaps = c.model_gap_spread**2 * model + c.gap_share**2 * effects + own
    early = c.model_bias_spread**2 * model + c.bias_share**2 * effects
    levels = np.outer(a.early(), b.early()) * early
    short = np.outer(a.steps < FULL_STEPS, b.steps < FULL_STEPS)
    levels += _ANY_LEVEL**2 + c.level_spread**2 * short * (1 + same("steps")) / 2
    return (
        levels + c.model_spread**2 * model + effects + own + np.outer(a.left(c), b.left(c)) * gaps
    )


def observed(
    spaces: Spaces, seen: Sequence[Seen], c: Constants
) -> tuple[Points, np.ndarray, np.ndarray]:
    """The runs as points, how far each lies from the prior mean, and the covariance of that."""
    points = Points.of(spaces, [run.variant for run in seen], [run.steps for run in seen])
    logs = np.array([log_error(run.accuracy) for run in seen])
    noise = c.noise_share * np.array([run.error for run in seen]) / np.exp(logs)
    return points, logs - points.mean(c), covariance(points, points, c) + np.diag(noise**2 + 1e-6)


class Model:
    def __init__(
        self,
        spaces: Spaces,
        variants: Sequence[Variant],
        seen: Sequence[Seen],
        constants: Constants = FITTED,
    ) -> None:
        self.constants, self._rows = constants, {v: row for row, v in enumerate(variants)}
        runs, residuals, among = observed(spaces, seen, constants)
        full = Points.of(spaces, variants, [FULL_STEPS] * len(variants))
        cross = covariance(full, runs, constants)
        weights = np.linalg.solve(among, cross.T).T
        self._covariance = covariance(full, full, constants) - weights @ cross.T
        floored = np.exp(full.mean(constants) + weights @ residuals)
        # Near a perfect score, the order of the variants must survive taking the floor away.
        errors = np.maximum(floored - ERROR_FLOOR, _LEAST_KEPT * floored)
        self.errors = dict(zip(variants, errors.clip(0, 1).tolist(), strict=True))

    def spread(self, variant: Variant, other: Variant) -> float:
        """The standard deviation of the difference between their logarithms."""
        a, b, among = self._rows[variant], self._rows[other], self._covariance
        return max(1e-12, float(among[a, a] + among[b, b] - 2 * among[a, b])) ** 0.5

    def lead(self, variant: Variant, error: float, other: Variant) -> float:
        """By how many standard deviations it should end below `error`, which lies near `other`."""
        ours = self.errors[variant] + ERROR_FLOOR
        return log(max(error + ERROR_FLOOR, 1e-9) / ours) / self.spread(variant, other)

    def difference(self, variant: Variant, other: Variant) -> Difference:
        """The range is even, though in truth it is longer on the side of more errors."""
        ours, theirs = self.errors[variant], self.errors[other]
        margin = 100 * self.constants.interval * self.spread(variant, other) * (variant != other)
        margin *= ERROR_FLOOR + (ours + theirs) / 2
        expected = 100 * (theirs - ours)
        return Difference(expected, expected - margin, expected + margin)
