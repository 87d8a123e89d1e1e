"""Which size to train next, and which to advise. Both are pure functions of the trials so far."""

from collections import Counter
from collections.abc import Sequence
from math import exp, log
from typing import NamedTuple

from widthtune.forecast.evidence import OUTGROWN, Evidence
from widthtune.forecast.space import Size, Space
from widthtune.training.trial import Trial

BUDGET_TOLERANCE = 0.2  # within a budget, only a size that is no worse is passed over for cost
MOST_FAILURES = 4  # with no run that worked
MORE_PIXELS = 1.4
DOUBTS = (0.6, 1.4)


class Next(NamedTuple):
    size: Size
    repeat: int = 0  # how many seeds this size has had


def tolerance(space: Space) -> float:
    return BUDGET_TOLERANCE if space.budgeted else space.tolerance


def informed(evidence: Evidence) -> bool:
    return bool(evidence.ladder) and any(map(evidence.learned, evidence.readings.values()))


def has_room(evidence: Evidence, choice: Size) -> bool:
    """Near a perfect score there is nothing left for a larger size to gain."""
    return 100 * evidence.errors[choice] > tolerance(evidence.space)


def choose(evidence: Evidence) -> Size:
    """The cheapest size within the tolerance of the best; lacking evidence, the nearest stock."""
    space = evidence.space
    if not informed(evidence):
        sizes = evidence.sizes or space.sizes
        return min(sizes, key=lambda size: (abs(log(size.width)), -size.resolution))
    narrowest: dict[int, Size] = {}
    for size in sorted(evidence.errors, reverse=True):
        if evidence.loss(size) <= tolerance(space):
            narrowest[size.resolution] = size
    return min(narrowest.values(), key=space.macs)


def rivals(space: Space, trials: Sequence[Trial]) -> list[Size]:
    """The sizes that would be chosen were the noise somewhat smaller or larger."""
    choice = choose(Evidence(space, trials))
    return sorted({choose(Evidence(space, trials, doubt)) for doubt in DOUBTS} - {choice})


def plan(space: Space, trials: Sequence[Trial]) -> list[Next]:
    """Runs that can go side by side; none once the search is over."""
    evidence = Evidence(space, trials)
    if not evidence.readings and len(trials) >= MOST_FAILURES:
        return []
    if sides := _next_resolutions(evidence):
        return [Next(Size(evidence.probe, side)) for side in sides]
    if not informed(evidence):
        return []
    choice = choose(evidence)
    if repeats := _close_call(evidence, choice):
        return repeats
    size = _next_width(evidence, choice)
    return [Next(size)] if size else []


def sweep_plan(space: Space, trials: Sequence[Trial]) -> list[Next]:
    """Every size once. The dearest go first, so that many workers finish together."""
    untried = set(space.sizes) - {Size(trial.width, trial.resolution) for trial in trials}
    return [Next(size) for size in sorted(sorted(untried), key=space.macs, reverse=True)]


def _next_resolutions(evidence: Evidence) -> list[int]:
    space, sides, ladder = evidence.space, evidence.resolutions, evidence.ladder
    if not ladder:
        # Below half of what its deepest unit sees, a network is all but sure to be starved.
        # But small images may not need more.
        start = sum(2 * side <= min(space.reach, space.side, sides[-1]) for side in sides[1:])
        return sides[start : start + 2]
    below = [side for side in sides if side < ladder[0].size.resolution][-1:]
    above = [side for side in sides if side > ladder[-1].size.resolution][:1]
    if len(ladder) == 1 or not informed(evidence):
        return above or below
    if above:
        top, last = ladder[-1], evidence.resolution_gain(evidence.resolution_steps[-1])
        gain = max(last / 2, evidence.hunger(top, above[0]))
        if space.side >= MORE_PIXELS * top.size.resolution:
            gain = max(gain, OUTGROWN)  # a plateau says nothing of detail that no run has seen
        if 100 * evidence.errors[top.size] * (1 - exp(-gain)) > tolerance(space) / 2:
            return above
    # Lower is worth a look only if the lowest so far is the choice.
    lowest = choose(evidence).resolution == ladder[0].size.resolution
    return below if lowest and not evidence.starved(ladder[0]) else []


def _next_width(evidence: Evidence, choice: Size) -> Size | None:
    """The choice itself, approached by doublings."""
    widest = max(size.width for size in evidence.readings)
    row = [size for size in evidence.sizes if size.resolution == choice.resolution]
    wider = [size for size in row if widest < size.width <= 2 * widest]
    # Without saturation, only a run of another width can tell whether width pays.
    if not (evidence.space.banded and evidence.saturation(choice)) and has_room(evidence, choice):
        if wider and (choice.width >= widest or not evidence.width_steps):
            return wider[-1]
        narrower = [size for size in row if size.width < evidence.probe]
        if narrower and not evidence.width_steps:
            return narrower[-1]
    if wider and choice.width > wider[-1].width:
        return wider[-1]
    return None if choice in evidence.readings else choice


def _close_call(evidence: Evidence, choice: Size) -> list[Next]:
    """A second seed for the two probes that a choice of resolution hangs on, once in a search.

    It is spent only if it costs less than training the dearer of the two answers would.
    """
    space, trials = evidence.space, evidence.trials
    counts = Counter(Size(trial.width, trial.resolution) for trial in trials)
    repeated = {size for size, count in counts.items() if count > 1}
    for rival in rivals(space, trials):
        pair = {Size(evidence.probe, size.resolution) for size in (choice, rival)}
        affordable = sum(map(space.macs, pair)) <= max(map(space.macs, (choice, rival)))
        if len(pair) == 2 and repeated <= pair and affordable:
            return [Next(size, 1) for size in sorted(pair - repeated)]
    return []
