"""Find the sizes that come just under a budget, measuring as few as possible."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf, sqrt

from widthtune.errors import WidthtuneError
from widthtune.models.builder import WrongResolution
from widthtune.models.cuts import WrongCut
from widthtune.models.scaling import TooLarge, WrongWidth
from widthtune.models.variant import Variant
from widthtune.search.costs import Costs
from widthtune.shapes import Size, side_of, up_to

FINE_WIDTHS = (*(n / 64 for n in range(4, 32)), *(n / 32 for n in range(16, 65)))
FINE_RESOLUTION = 16


def last_that_fits(
    rising: Sequence[Variant], axis: str, share: Callable[[Variant], float | None], guess: float
) -> Variant | None:
    """Bisection that takes cost to grow as the square of `axis`. A share of None is passed over."""
    open_, best = list(rising), None
    while open_:
        index = min(range(len(open_)), key=lambda n: abs(getattr(open_[n], axis) - guess))
        used = share(variant := open_.pop(index))
        if used is not None:
            open_, best = (open_[index:], variant) if used <= 1 else (open_[:index], best)
            guess = getattr(variant, axis) / sqrt(min(used, 4))
    return best


def fine_sizes(low: Size, high: Size, aspect: float) -> list[Size]:
    """Those between two, in small steps."""
    sides = range(round(side_of(low)), round(side_of(high)), FINE_RESOLUTION)
    return [size for size in up_to(high, sides, aspect)[:-1] if side_of(size) > side_of(low)]


class Filler:
    def __init__(self, costs: Costs) -> None:
        self.costs = costs
        # For each cut: the last widest that fitted, and the narrowest network at its resolution.
        self._last: dict[str | None, tuple[Variant, Variant]] = {}

    def share(self, variant: Variant) -> float | None:
        try:
            used = self.costs.share(variant)
            return used if used < inf else None  # not in the table of latencies
        except WidthtuneError as error:
            impossible = isinstance(error, WrongWidth | WrongResolution | WrongCut)
            return None if impossible and not isinstance(error, TooLarge) else inf

    def row(self, listed: list[Variant], narrowest: Variant, fill: bool) -> list[Variant]:
        """Of widths at one resolution and cut, those that fit; with `fill`, also the widest."""
        first, costs, guess = listed[0], self.costs, 0.5
        rising = [replace(first, width=width) for width in FINE_WIDTHS] if fill else listed
        widest, budget = None, costs.budget
        if first.cut in self._last:
            before, its_narrowest = self._last[first.cut]
            guess = before.width * before.side / first.side
            same_weights = costs.of(narrowest).params == costs.of(its_narrowest).params
            if same_weights and not budget.grows_with_input:
                widest = replace(before, resolution=first.resolution)
        if not (widest := widest or last_that_fits(rising, "width", self.share, guess)):
            return []
        self._last[first.cut] = widest, narrowest
        return [*(variant for variant in listed if variant.width < widest.width), widest]

    def highest(self, variants: list[Variant], offered: list[Size], aspect: float) -> list[Variant]:
        """For each width and cut, the highest resolution that fits, if it lies between two."""
        found = []
        for top in {(variant.width, variant.cut): variant for variant in variants}.values():
            above = next((size for size in offered if side_of(size) > top.side), top.resolution)
            sizes = fine_sizes(top.resolution, above, aspect)
            rising = [replace(top, resolution=size) for size in sizes]
            guess = top.side / sqrt(self.share(top) or 1) if rising else 0
            found.append(last_that_fits(rising, "side", self.share, guess))
        return [variant for variant in found if variant]
