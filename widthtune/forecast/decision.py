"""Which variant to advise."""

from collections.abc import Iterable
from dataclasses import replace
from math import log
from typing import Any

from widthtune.forecast.model import Forecast
from widthtune.forecast.space import Space
from widthtune.models.variant import Variant
from widthtune.shapes import side_of

BUDGET_TOLERANCE = 0.2  # within a budget, the least gain that is worth looking for
TIE = 0.05  # and the most that is given up for cost
# A variant that is expected to use up the whole tolerance would break it every other time.
MARGIN = 0.9
MOST_RUNS = 8  # after which the choice is among those that have run


def tolerance(space: Space) -> float:
    return BUDGET_TOLERANCE if space.budgeted else space.tolerance


def slack(space: Space) -> float:
    """The expected error rate that the choice may give up to be cheaper."""
    return (TIE if space.budgeted else MARGIN * space.tolerance) / 100


def contenders(forecast: Forecast) -> list[Variant]:
    """Those within the resolutions that have been run. Beyond, too little is known."""
    tried = forecast.prior.tried
    return [v for v in forecast.errors if tried[0] <= v.side <= tried[-1]]


def cheapest_good(forecast: Forecast, variants: Iterable[Variant]) -> Variant:
    """The one with the fewest MACs, of those within the tolerance of their best."""
    errors, space = {v: forecast.errors[v] for v in variants}, forecast.space
    limit = min(errors.values()) + slack(space)
    narrowest = {
        (variant.resolution, variant.cut): variant
        for variant in sorted(errors, key=lambda variant: -variant.width)
        if errors[variant] <= limit
    }
    return min(narrowest.values(), key=space.macs)


def choose(forecast: Forecast) -> Variant:
    """Lacking evidence, it is the nearest to the stock model."""
    evidence, space = forecast.evidence, forecast.space
    if not (variants := contenders(forecast)):
        return min(
            evidence.variants or space.variants,
            key=lambda v: (-space.depth(v.cut), abs(log(v.width)), -v.side),
        )
    if len(evidence.runs) >= MOST_RUNS:
        variants = [variant for variant in variants if variant in evidence.trained] or variants
    return cheapest_good(forecast, variants)


def best_whole(forecast: Forecast) -> Variant | None:
    """The advice for those who need the network whole."""
    whole = [variant for variant in contenders(forecast) if variant.cut is None]
    return cheapest_good(forecast, whole) if whole else None


def has_room(forecast: Forecast, variant: Variant) -> bool:
    """Near a perfect score there is nothing left for a larger size to gain."""
    return 100 * forecast.errors[variant] > tolerance(forecast.space)


def neighbours(forecast: Forecast, choice: Variant) -> tuple[Variant | None, Variant | None]:
    """Of the variants one step away on any axis, the best smaller one and the best larger one."""
    if choice not in forecast.errors:
        return None, None
    smaller, larger = list[Variant](), list[Variant]()
    for axis in ("width", "resolution", "cut"):
        own = getattr(choice, axis)
        size: Any = {"width": float, "resolution": side_of, "cut": forecast.space.depth}[axis]
        line = [v for v in forecast.errors if replace(v, **{axis: own}) == choice]
        line.sort(key=lambda variant: size(getattr(variant, axis)))
        place = line.index(choice)
        smaller += line[:place][-1:]
        larger += line[place + 1 :][:1]
    error = forecast.errors.__getitem__
    return min(smaller, key=error, default=None), min(larger, key=error, default=None)
