"""Each variant's expected error rate in full training, and how sure a difference between two is.

The error rate is 1 less the score, whatever the metric.
Its logarithm is the prior plus a sum of unknown effects: one for each stretch
of resolution and of width between the sizes that were run, and one for each cut. A short run shows
them weakened and with noise, and Bayesian linear regression weighs it against the prior.
"""

from collections.abc import Sequence
from copy import copy
from itertools import pairwise
from math import log2, sqrt

import numpy as np

from widthtune.forecast.constants import FITTED, Constants
from widthtune.forecast.evidence import ERROR_FLOOR, Evidence, accuracy, log_error, standard_error
from widthtune.forecast.outlook import Difference
from widthtune.forecast.prior import Prior
from widthtune.forecast.space import Space
from widthtune.models.variant import Variant
from widthtune.training.recipe import FULL_PER_SHORT
from widthtune.training.trial import Trial

PRIOR_SPREAD = 0.4  # the prior's term for width may be off by this share
OWN_SPREAD = 0.03  # of one variant: about what two seeds of full training differ by
TAIL_WEIGHT = 4  # effects follow Student's t, so that a jump such as 50% to 100% is believed
_ROUNDS = 8
_NINETY = 1.645  # standard deviations that hold what the fitted interval holds


def _stretches(values: np.ndarray, tried: Sequence[float]) -> list[tuple[np.ndarray, float]]:
    """For each stretch between sizes: how far along it each value lies, and its doublings."""
    knots = sorted({values.min(), *tried, values.max()})
    return [
        (np.clip(np.log2(values / low) / log2(high / low), 0, 1), log2(high / low))
        for low, high in pairwise(knots)
    ]


class Forecast:
    """`errors` is empty until a run has learned something."""

    def __init__(
        self, space: Space, trials: Sequence[Trial], constants: Constants = FITTED
    ) -> None:
        self.space, self.constants = space, constants
        self.evidence = Evidence(space, trials)
        self.prior = Prior(self.evidence, constants)
        self.errors: dict[Variant, float] = {}
        if self.evidence.learned:
            self._fit()

    def _effects(self, variants: list[Variant]) -> tuple[np.ndarray, np.ndarray]:
        """How much of each effect applies to each variant, and each effect's spread.

        The first two are trends, which carry what was seen on to sizes that were not run. In
        the one for resolution, each doubling brings half of what the last did.
        """
        prior, constants, runs = self.prior, self.constants, self.evidence.runs
        effects: list[tuple[np.ndarray, float]] = [
            (
                np.array([2 * prior.tried[0] / v.side for v in variants]),
                constants.step_spread,
            ),
            (np.array([prior.width(v.width, v.cut) for v in variants]), PRIOR_SPREAD),
        ]
        for axis in ("side", "width"):
            values = np.array([getattr(variant, axis) for variant in variants])
            stretches = _stretches(values, [getattr(run, axis) for run in runs])
            effects += [(along, constants.step_spread * sqrt(size)) for along, size in stretches]
        for cut in self.space.cuts:
            effects.append((np.array([v.cut == cut for v in variants]), constants.cut_spread))
        columns, spreads = zip(*effects, strict=True)
        return np.column_stack(columns), np.array(spreads)

    def _fit(self) -> None:
        evidence, constants, runs = self.evidence, self.constants, self.evidence.runs
        variants = list(dict.fromkeys([*evidence.variants, *(run.variant for run in runs)]))
        self._rows = {variant: row for row, variant in enumerate(variants)}
        effects, spreads = self._effects(variants)
        prior = np.array([self.prior.total(variant) for variant in variants])
        # Part of what resolution brings shows only late in training.
        late = np.array([self.prior.resolution(v.side) for v in variants])
        late *= constants.late_share
        ratio = max(1, FULL_PER_SHORT * min(1, self.space.usual_steps / evidence.steps))
        growth = ratio**constants.gain_growth

        # Short runs also have a level of their own, and a bias for each cut.
        count, cuts = len(spreads), len(self.space.cuts)
        short = np.column_stack([effects / growth, effects[:, count - cuts :], np.ones(len(prior))])
        spreads = np.concatenate([spreads, [constants.cut_bias] * cuts, [10]])
        rows = [self._rows[run.variant] for run in runs]
        seen = np.array([log_error(accuracy(run)) for run in runs])
        noise = np.array([standard_error(run) for run in runs]) / np.exp(seen)
        weighted = short[rows].T / (noise**2 + (OWN_SPREAD / growth) ** 2)
        variances = np.concatenate([np.ones(count), spreads[count:] ** 2])
        for _ in range(_ROUNDS):
            covariance = np.linalg.inv(weighted @ short[rows] + np.diag(1 / variances))
            mean = covariance @ weighted @ (seen - (prior - late)[rows] / growth)
            variances[:count] = (TAIL_WEIGHT * spreads**2 + mean**2)[:count] / (TAIL_WEIGHT + 1)

        briefly, fully = (prior - late) / growth + short @ mean, prior + effects @ mean[:count]
        best = min(rows, key=briefly.__getitem__)
        fully += briefly[best] - constants.error_fall * np.log(ratio) - fully[best]
        # Full training is taken to do no worse than a short run would, or than guessing.
        errors = np.exp(np.minimum(fully, briefly)) - ERROR_FLOOR
        errors = errors.clip(0, 1 - self.space.guessing)
        self.errors = {v: float(errors[self._rows[v]]) for v in evidence.variants}
        self._effects_of, self._covariance = effects, covariance[:count, :count]
        self._shown = short, covariance, float(np.mean(noise**2)) + (OWN_SPREAD / growth) ** 2

    def surprised(self, run: Variant, surprise: float) -> Forecast:
        """With the errors that follow if this run falls short by so many standard deviations."""
        short, covariance, noise = self._shown
        own = short[self._rows[run]]
        moves = covariance @ own * surprise / sqrt(own @ covariance @ own + noise)
        shifts = (
            self._effects_of @ moves[: len(self._covariance)] * self.constants.interval / _NINETY
        )
        after = copy(self)
        factors = np.exp(shifts - shifts[self._rows[self.evidence.runs[-1].variant]]).tolist()
        after.errors = {
            v: (error + ERROR_FLOOR) * factors[self._rows[v]] - ERROR_FLOOR
            for v, error in self.errors.items()
        }
        return after

    def difference(self, variant: Variant, other: Variant) -> Difference:
        """How much more accurate `variant` should end than `other`."""
        apart = self._effects_of[self._rows[variant]] - self._effects_of[self._rows[other]]
        variance = apart @ self._covariance @ apart + 2 * OWN_SPREAD**2
        ours, theirs = self.errors[variant], self.errors[other]
        margin = self.constants.interval * sqrt(variance) * (ERROR_FLOOR + (ours + theirs) / 2)
        expected, margin = 100 * (theirs - ours), 100 * margin * (variant != other)
        return Difference(expected, expected - margin, expected + margin)

    def mean_saturation(self, variant: Variant) -> float | None:
        """Measured, or carried over from other widths."""
        run = self.evidence.run_of(variant)
        return run.mean_saturation if run else self.prior.saturation(variant.width, variant.cut)
