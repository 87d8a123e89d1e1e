"""Which variants to train next: a pure function of the trials so far."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import log

from widthtune.forecast.decision import choose, has_room, tolerance
from widthtune.forecast.evidence import Evidence, accuracy
from widthtune.forecast.model import Forecast
from widthtune.forecast.outlook import Next
from widthtune.forecast.space import Space
from widthtune.forecast.worth import worth
from widthtune.models.variant import Variant
from widthtune.scores import ACCURACY
from widthtune.training.trial import Trial

MOST_FAILURES = 4  # with no run that worked
SCOUT_WIDTH = 0.25
LITTLE_LEARNED = 0.35  # of the way from guessing to a perfect score
LONGER = 3


def next_runs(forecast: Forecast) -> list[Next]:
    """Runs that can go side by side; none once the search is over."""
    space, evidence, trials = forecast.space, forecast.evidence, forecast.evidence.trials
    if not evidence.runs and len(trials) >= MOST_FAILURES:
        return []
    scouts, steps = _scouts(evidence), evidence.steps
    tried = {trial.side for trial in trials if trial.steps == steps and not trial.failure}
    if first := [side for side in _first_resolutions(space, [*scouts]) if side not in tried]:
        return [Next(scouts[side], steps) for side in first]
    if evidence.runs and _too_short(evidence):
        return [Next(scouts[side], LONGER * steps) for side in _first_resolutions(space, [*scouts])]
    if side := _next_resolution(forecast, scouts, sorted(tried)):
        return [Next(scouts[side], steps)]
    variant = _next_variant(forecast) if forecast.errors else None
    return [Next(variant, steps)] if variant else []


def sweep_plan(space: Space, trials: Sequence[Trial]) -> list[Next]:
    """Every variant once. The dearest go first, so that many workers finish together."""
    done = {trial.variant for trial in trials}
    untried = [variant for variant in space.variants if variant not in done]
    steps = space.first_steps
    return [Next(variant, steps) for variant in sorted(untried, key=space.macs, reverse=True)]


def _scouts(evidence: Evidence) -> dict[float, Variant]:
    """For each resolution, a cheap variant to compare it by: as deep as fits, so that it tells
    about every cut, and of one width throughout if there is one."""
    space, rows = evidence.space, dict[float, list[Variant]]()
    for variant in sorted(evidence.variants, key=lambda v: (v.side, -space.depth(v.cut))):
        row = rows.setdefault(variant.side, [])
        if not row or row[0].cut == variant.cut:
            row.append(variant)
    counts = Counter(variant.width for row in rows.values() for variant in row)
    common = sorted(width for width in counts if counts[width] == max(counts.values()))
    # With no budget the answer is seldom the widest, so scouting there would be wasted.
    limit = SCOUT_WIDTH if space.budgeted else min(SCOUT_WIDTH, space.widths[-1] / 2)
    width = max((w for w in common if w <= limit), default=min(common, default=1))
    return {side: min(row, key=lambda v: abs(log(v.width / width))) for side, row in rows.items()}


def _above(sides: Sequence[float], side: float) -> list[float]:
    """The next resolution, as much as a doubling away. Finer steps would be lost in the noise."""
    higher = [other for other in sides if other > side]
    return [other for other in higher if other <= 2 * side][-1:] or higher[:1]


def _below(sides: Sequence[float], side: float) -> list[float]:
    lower = [other for other in sides if other < side]
    return [other for other in lower if 2 * other >= side][:1] or lower[-1:]


def _first_resolutions(space: Space, sides: list[float]) -> list[float]:
    """Below half of what its deepest unit sees, a network is all but sure to gain from more
    pixels. But small images may not need more."""
    if not sides:
        return []
    half = min(space.reach, space.side, sides[-1]) / 2
    start = max((side for side in sides if side <= half), default=sides[0])
    return [start, *_above(sides, start)]


def _too_short(evidence: Evidence) -> bool:
    """Early in training, accuracy tells which variant starts fastest, not which ends best."""
    space, chance = evidence.space, evidence.space.guessing
    learned = (max(map(accuracy, evidence.runs)) - chance) / (1 - chance)
    longer_failed = any(trial.steps > evidence.steps for trial in evidence.trials)
    usual = space.steps is None and evidence.steps == space.usual_steps
    return usual and learned < LITTLE_LEARNED and not longer_failed


def _next_resolution(
    forecast: Forecast, scouts: dict[float, Variant], tried: list[float]
) -> float | None:
    space, evidence = forecast.space, forecast.evidence
    if not tried:
        return None
    above, below = _above([*scouts], tried[-1]), _below([*scouts], tried[0])
    if not forecast.errors:
        return next(iter(above or below), None)
    choice = choose(forecast)
    if above and has_room(forecast, choice):
        # A plateau says nothing of detail that no run has seen.
        unseen = space.side >= above[0]
        errors = forecast.errors
        beyond = min((v for v in errors if v.side > tried[-1]), key=errors.__getitem__)
        within = min((v for v in errors if v.side <= tried[-1]), key=errors.__getitem__)
        if unseen or forecast.difference(beyond, within).expected > tolerance(space) / 2:
            return above[0]
    # Lower is worth a look only if the lowest so far is the choice.
    lowest = choice.side == tried[0]
    return (
        below[0]
        if below and lowest and not evidence.deep_tail(evidence.fullest_run(tried[0]))
        else None
    )


def _pays(forecast: Forecast, choice: Variant) -> bool:
    """The forecast's doubts were fitted to classes under our own recipe. They are trusted at a
    resolution that has run, near a width that has, and while no run has had trouble."""
    evidence = forecast.evidence
    near = any(0.5 <= choice.width / run.width <= 2 for run in evidence.learned)
    near &= choice.side in forecast.prior.tried
    smooth = not any(trial.failure or trial.retried for trial in evidence.trials)
    return not (forecast.space.metric == ACCURACY and near and smooth) or worth(forecast) >= 1


def _next_variant(forecast: Forecast) -> Variant | None:
    """The choice itself, approached by doublings of the width."""
    evidence, choice = forecast.evidence, choose(forecast)
    widest = max(variant.width for variant in evidence.trained)
    nearer = [
        variant
        for variant in evidence.variants
        if (variant.resolution, variant.cut) == (choice.resolution, choice.cut)
        and widest < variant.width <= 2 * widest < choice.width
    ]
    if nearer:
        return max(nearer, key=lambda variant: variant.width)
    if choice not in evidence.trained:
        return choice if _pays(forecast, choice) else None
    # A wider run with another cut may have disappointed for its cut, and not for its width.
    twin = replace(choice, width=widest)
    untried = twin in forecast.errors and twin not in evidence.trained
    other_cut = any(replace(run.variant, cut=choice.cut) == twin for run in evidence.runs)
    promising = untried and forecast.difference(twin, choice).high > tolerance(forecast.space)
    return twin if other_cut and promising else None
