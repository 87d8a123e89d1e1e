"""What short runs say about each size in full training.

The model is additive in the logarithm of the error rate: one term for resolution and one for
width. Resolutions are compared at one cheap width, the probe; each width is compared with the
probe at the same resolution. docs/method.md has the measurements behind the constants.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import exp, hypot, log, log2, sqrt
from statistics import fmean

from widthtune.advisor.space import Size, Space
from widthtune.saturation.profile import BAND
from widthtune.training.trial import OUT_OF_MEMORY, Trial

PROBE_MACS = 150e6
SEED_NOISE = 0.02  # of the error rate, between two seeds of a short run
SIGNIFICANT = 1.5  # standard errors
FULL_ERROR = 0.5  # full training leaves about this share of a short run's errors
RESOLUTION_GROWTH = 2.0  # and makes this much more of a gain from resolution
CROWDING = 0.7  # log error per unit of mean saturation above the band's lower edge
THINNING = 1.2  # the odds of mean saturation fall as this power of the width
DEEP_TAIL = 0.4
STARVING = 0.15  # log error that doubling the resolution saves a network with a deep tail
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
    """From a smaller size to a larger one: the fall in log error that full training should see."""

    low: Reading
    high: Reading
    gain: float
    noise: float  # the difference in accuracy that chance explains

    @property
    def difference(self) -> float:
        return self.high.accuracy - self.low.accuracy


@dataclass(frozen=True)
class Starved:
    """Where a deep tail begins, and its ratio."""

    layer: str
    ratio: float


def crowding(saturation: float) -> float:
    return CROWDING * max(0, saturation - BAND[0])


class Evidence:
    """`doubt` scales the noise, to see whether a decision depends on it."""

    def __init__(self, space: Space, trials: Sequence[Trial], doubt: float = 1.0) -> None:
        self.space, self.trials, self.doubt = space, trials, doubt
        grouped = defaultdict(list)
        for trial in trials:
            if not trial.failure:
                grouped[Size(trial.width, trial.resolution)].append(trial)
        self.readings = {size: Reading(size, tuple(group)) for size, group in grouped.items()}
        failed = [t for t in trials if t.failure and (t.width, t.resolution) not in self.readings]
        self.sizes = [size for size in space.sizes if not any(_rules_out(t, size) for t in failed)]

    @cached_property
    def probe(self) -> float:
        """The widest of the narrow widths that is cheap, and allowed, at every resolution."""
        space, top = self.space, self.space.resolutions[-1]
        widths = [size.width for size in space.sizes if size.resolution == top]
        probe = widths[0]
        for width in widths[1:]:
            if width > 0.5 or space.macs(Size(width, top)) > PROBE_MACS:
                break
            probe = width
        return probe

    @cached_property
    def resolutions(self) -> list[int]:
        """Those at which the probe can run."""
        return sorted(size.resolution for size in self.sizes if size.width == self.probe)

    @cached_property
    def ladder(self) -> list[Reading]:
        sizes = (Size(self.probe, side) for side in self.resolutions)
        return [self.readings[size] for size in sizes if size in self.readings]

    def learned(self, reading: Reading) -> bool:
        return reading.accuracy > 1 / self.space.classes + max(3 * reading.spread, 0.02)

    def starved(self, reading: Reading) -> Starved | None:
        """A deep tail at the end, in layers that already see the whole image.

        Short runs show shallow tails that full training does not, as late layers learn last.
        """
        if not self.space.steered:
            return None
        for trial in reading.trials:
            for tail in trial.tails:
                field = self.space.fields.get(trial.layers[tail.start].name)
                at_end = tail.stop >= len(trial.layers) - 1
                if (
                    at_end
                    and tail.ratio <= DEEP_TAIL
                    and field
                    and field.largest >= trial.resolution
                ):
                    return Starved(trial.layers[tail.start].name, tail.ratio)
        return None

    def _measured(self, low: Reading, high: Reading) -> tuple[float, float, float]:
        """The fall in log error, its noise, and that noise in accuracy."""
        noise = self.doubt * SIGNIFICANT * hypot(low.spread, high.spread)
        return log(low.errors / high.errors), noise / max(low.errors, high.errors), noise

    def hunger(self, reading: Reading, resolution: int) -> float:
        """What a starved network should gain from a higher resolution, whatever its accuracy says."""
        doublings = log2(resolution / reading.size.resolution)
        return STARVING * doublings if self.starved(reading) else 0.0

    @cached_property
    def resolution_steps(self) -> list[Step]:
        steps, growth = [], 1 if self.space.pretrained else RESOLUTION_GROWTH
        for low, high in pairwise(self.ladder):
            gain, noise, points = self._measured(low, high)
            hunger = self.hunger(low, high.size.resolution)
            if gain >= -noise:
                gain = max(hunger, growth * gain if gain > noise else 0)
            steps.append(Step(low, high, gain, points))
        return steps

    @cached_property
    def width_steps(self) -> list[Step]:
        """Saturation says what a width gains over the probe, as far as accuracy allows it."""
        steps = []
        for size, reading in sorted(self.readings.items()):
            probe = self.readings.get(Size(self.probe, size.resolution))
            if probe and size.width != self.probe:
                low, high = (probe, reading) if size.width > self.probe else (reading, probe)
                gain, noise, points = self._measured(low, high)
                expected = self._relief(low, high)
                steps.append(
                    Step(low, high, min(max(expected, gain - noise), gain + noise), points)
                )
        return steps

    def _relief(self, low: Reading, high: Reading) -> float:
        usable = self.space.steered and self.learned(low) and self.learned(high)
        if not (usable and low.saturation and high.saturation):
            return 0.0
        return crowding(low.saturation) - crowding(high.saturation)

    def saturation(self, size: Size) -> float | None:
        """Measured, or carried over from the nearest size that learned."""
        known = [r for r in self.readings.values() if r.saturation and self.learned(r)]
        if not known:
            return None
        near = min(
            known, key=lambda r: [abs(log(a / b)) for a, b in zip(r.size, size, strict=True)]
        )
        share = near.saturation or 0
        return share / (share + (1 - share) * (size.width / near.size.width) ** THINNING)

    @cached_property
    def _by_resolution(self) -> dict[int, float]:
        terms = {self.ladder[0].size.resolution: 0.0}
        for step in self.resolution_steps:
            terms[step.high.size.resolution] = terms[step.low.size.resolution] - step.gain
        return terms

    @cached_property
    def _by_width(self) -> dict[float, float]:
        found = defaultdict(list, {self.probe: [0.0]})
        for step in self.width_steps:
            wider = step.low.size.width == self.probe
            found[(step.high if wider else step.low).size.width].append(
                -step.gain if wider else step.gain
            )
        measured = {width: fmean(terms) for width, terms in sorted(found.items())}
        return {
            w: measured[w] if w in measured else self._untried(w, measured)
            for w in self.space.widths
        }

    def _untried(self, width: float, measured: dict[float, float]) -> float:
        near, *others = sorted(measured, key=lambda other: abs(log(other / width)))
        beyond = [other for other in others if (other - width) * (near - width) < 0]
        if beyond:
            share = log(width / near) / log(beyond[0] / near)
            return measured[near] + share * (measured[beyond[0]] - measured[near])
        side = min(self._by_resolution, key=self._by_resolution.__getitem__)
        # Returns diminish: each doubling brings half of what the last one did.
        doublings = log2(width / near)
        slope = (measured[others[0]] - measured[near]) / log2(near / others[0]) if others else None
        trend = (
            None if slope is None else -max(slope, 0) * (1 - 2**-doublings) * (1 + (width < near))
        )
        here, there = (self.saturation(Size(w, side)) for w in (near, width))
        if not (self.space.steered and here and there):
            return measured[near] + (trend or 0)
        relief = crowding(there) - crowding(here)
        # Where widening has paid less than saturation promised, promise no more than the trend.
        return measured[near] + (
            relief if trend is None else max(relief, 2 * trend) if width > near else relief
        )

    @cached_property
    def errors(self) -> dict[Size, float]:
        """The error rate expected in full training, for each size at a resolution that was tried."""
        anchor = min(self.ladder, key=lambda reading: self._by_resolution[reading.size.resolution])
        level = anchor.errors * (1 if self.space.pretrained else FULL_ERROR)
        level /= exp(self._by_resolution[anchor.size.resolution])
        return {
            size: min(
                1, level * exp(self._by_resolution[size.resolution] + self._by_width[size.width])
            )
            for size in self.sizes
            if size.resolution in self._by_resolution
        }

    def loss(self, size: Size) -> float:
        """Points of accuracy that a size is expected to give up to the best."""
        return 100 * (self.errors[size] - min(self.errors.values()))


def _rules_out(failed: Trial, size: Size) -> bool:
    if failed.failure == OUT_OF_MEMORY:
        return size.width >= failed.width and size.resolution >= failed.resolution
    return size == (failed.width, failed.resolution)
