"""What short runs say about each size in full training.

The model is additive in the logarithm of the error rate: one term for resolution and one for
width. Resolutions are compared at one cheap width, the probe; each width is compared with the
probe at the same resolution. docs/method.md has the measurements behind the constants.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import exp, log, log2
from statistics import fmean

from widthtune.forecast.readings import GROWTH, Reading, Step
from widthtune.forecast.space import Size, Space
from widthtune.models.receptive_field import ReceptiveField
from widthtune.saturation.profile import BAND, Profile
from widthtune.training.trial import OUT_OF_MEMORY, Trial

PROBE_MACS = 150e6
FULL_ERROR = 0.5  # full training leaves about this share of a short run's errors
CROWDING = 0.9  # log error per unit of squared mean saturation, from the band's lower edge up
THINNING = 1.2  # the odds of mean saturation fall as this power of the width
WIDENING = 0.05  # log error that a doubling is presumed to save where the band does not apply
DEEP_TAIL = 0.35
STARVING = 0.18  # log error that doubling the resolution saves a network with a deep tail
OUTGROWN = 0.12  # and one whose units span twice its input


@dataclass(frozen=True)
class Starved:
    """Where a deep tail begins, and its ratio."""

    layer: str
    ratio: float


def starving_tail(
    profile: Profile, fields: Mapping[str, ReceptiveField], resolution: int
) -> Starved | None:
    """A deep tail at the end, in layers that already see the whole image.

    Short runs show shallow tails that full training does not, as late layers learn last.
    """
    for tail in profile.tails:
        name = profile.layers[tail.start].name
        deep = tail.stop >= len(profile.layers) - 1 and tail.ratio <= DEEP_TAIL
        if deep and name in fields and fields[name].largest >= resolution:
            return Starved(name, tail.ratio)
    return None


def _presumed(narrow: float, wide: float) -> float:
    """What widening gains when nothing else is known. Past the stock width it must be shown."""
    return WIDENING * log2(min(wide, 1) / min(narrow, 1))


def best_by_guessing(classes: int, standard_error: float) -> float:
    """The accuracy that luck alone can explain."""
    return 1 / classes + max(3 * standard_error, 0.02)


def crowding(saturation: float) -> float:
    return CROWDING * max(0, saturation**2 - BAND[0] ** 2)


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
        self.sizes = [
            size for size in space.sizes if not any(self._rules_out(t, size) for t in failed)
        ]

    @cached_property
    def probe(self) -> float:
        """The widest narrow width that is cheap, of those that run at most resolutions."""
        space, sizes = self.space, self.sizes or self.space.sizes
        counts = Counter(size.width for size in sizes)
        widths = sorted(width for width in counts if counts[width] == max(counts.values()))
        top = dict(sorted(sizes))
        # With no budget the answer is seldom the widest, so probing there would be wasted.
        probe, widest = widths[0], 0.5 if space.budgeted else min(0.5, widths[-1] / 2)
        for width in widths[1:]:
            if width > widest or space.macs(Size(width, top[width])) > PROBE_MACS:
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
        return reading.accuracy > best_by_guessing(self.space.classes, reading.spread)

    def starved(self, reading: Reading) -> Starved | None:
        found = (starving_tail(t.profile, self.space.fields, t.resolution) for t in reading.trials)
        return next(filter(None, found), None) if self.space.steered else None

    def outgrown(self, resolution: int) -> bool:
        """Whether the deepest units span twice the input, even along their narrowest path.

        With attention they span it all, so the question is whether the images hold twice as much.
        """
        return (self.space.reach if self.space.steered else self.space.side) >= 2 * resolution

    def hunger(self, reading: Reading, resolution: int) -> float:
        """What a higher resolution should bring, even if short-run accuracy does not show it."""
        side = reading.size.resolution
        rate = STARVING if self.starved(reading) else OUTGROWN if self.outgrown(side) else 0
        return rate * log2(resolution / side)

    @cached_property
    def resolution_steps(self) -> list[Step]:
        return [Step(low, high, self.doubt) for low, high in pairwise(self.ladder)]

    def resolution_gain(self, step: Step) -> float:
        if step.clear_gain < 0 or self.space.pretrained:
            return step.clear_gain
        hunger = self.hunger(step.low, step.high.size.resolution)
        return max(hunger, GROWTH * step.clear_gain)

    @cached_property
    def width_steps(self) -> list[Step]:
        """Each other width that was tried, against the probe at the same resolution."""
        steps = []
        for size, reading in sorted(self.readings.items()):
            probe = self.readings.get(Size(self.probe, size.resolution))
            if probe and size.width != self.probe:
                low, high = (probe, reading) if size.width > self.probe else (reading, probe)
                steps.append(Step(low, high, self.doubt))
        return steps

    def _width_gain(self, step: Step) -> float:
        """Saturation says what a width gains, as far as accuracy allows it."""
        low, high = (r.saturation if self.learned(r) else None for r in (step.low, step.high))
        if self.space.banded and low and high:
            return step.allowed(crowding(low) - crowding(high))
        # Noise can hide a gain as well as fake one, so a tie is split with the usual gain.
        presumed = _presumed(step.low.size.width, step.high.size.width)
        return step.clear_gain or max(0, (presumed + GROWTH * step.gain) / 2)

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
            terms[step.high.size.resolution] = terms[
                step.low.size.resolution
            ] - self.resolution_gain(step)
        return terms

    @cached_property
    def _by_width(self) -> dict[float, float]:
        found = defaultdict(list, {self.probe: [0.0]})
        for step in self.width_steps:
            if step.low.size.width == self.probe:
                found[step.high.size.width].append(-self._width_gain(step))
            else:
                found[step.low.size.width].append(self._width_gain(step))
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
        # Returns diminish: a doubling brings half of what the last did, and a halving costs twice.
        trend, doublings = None, log2(width / near)
        if others:
            slope = max(0, (measured[others[0]] - measured[near]) / log2(near / others[0]))
            trend = slope * (2**-doublings - 1) * (2 if width < near else 1)
        side = min(self._by_resolution, key=self._by_resolution.__getitem__)
        here, there = (self.saturation(Size(other, side)) for other in (near, width))
        if not (self.space.banded and here and there):
            return measured[near] + (_presumed(width, near) if trend is None else trend)
        change = crowding(there) - crowding(here)
        if width > near and trend is not None:
            change = max(change, 2 * trend)  # widening may have paid less than saturation promised
        return measured[near] + change

    @cached_property
    def errors(self) -> dict[Size, float]:
        """The error rate expected in full training, for each size at a tried resolution."""
        anchor = min(self.ladder, key=lambda reading: self._by_resolution[reading.size.resolution])
        level = anchor.errors * (1 if self.space.pretrained else FULL_ERROR)
        level /= exp(self._by_resolution[anchor.size.resolution])
        # Full training is taken to do no worse than the short run did.
        probes = {
            side: min(self.readings[Size(self.probe, side)].errors, level * exp(term))
            for side, term in self._by_resolution.items()
        }
        chance = 1 - 1 / self.space.classes
        return {
            size: min(chance, probes[size.resolution] * exp(self._by_width[size.width]))
            for size in self.sizes
            if size.resolution in probes
        }

    def loss(self, size: Size) -> float:
        """Points of accuracy that a size is expected to give up to the best."""
        return 100 * (self.errors[size] - min(self.errors.values()))

    def _rules_out(self, failed: Trial, size: Size) -> bool:
        """Running out of memory rules out all larger sizes, unless one of those has run."""

        def larger(other: Size) -> bool:
            return other.width >= failed.width and other.resolution >= failed.resolution

        if failed.failure == OUT_OF_MEMORY and not any(map(larger, self.readings)):
            return larger(size)
        return size == (failed.width, failed.resolution)
