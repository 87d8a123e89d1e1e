"""The variants of a model with weights. There are many, so few are built before they are needed."""

from dataclasses import replace
from math import inf, sqrt
from time import monotonic

from widthtune.forecast.space import Space
from widthtune.forecast.tuning.model import USUAL_SIDE
from widthtune.models.scaling import NARROWEST
from widthtune.models.stages import record_calls
from widthtune.models.variant import Variant
from widthtune.progress import Progress
from widthtune.search.candidates import Candidates
from widthtune.search.filling import Filler, fine_sizes, last_that_fits
from widthtune.shapes import Size, side_of, up_to

RESOLUTIONS = (32, 48, 64, 96, 128, 160, 192, 224, 288, 384)
WIDTHS = (1.0, 0.75, 0.5, 0.25)
# Among several models, a smaller one whole beats a larger one that is narrowed further than this.
WIDTHS_AMONG_SEVERAL = WIDTHS[:3]
MOST_GUESSES = 6  # at the resolution of a checkpoint that does not state it
SHOWN_BEYOND = 8  # times the MACs that fit


class TuningCandidates(Candidates):
    def _default_widths(self) -> tuple[float, ...]:
        """Resolution is the cheaper way down in MACs, but it leaves the parameters as they are."""
        if not self.several:
            widths = (self.builder.family.width * share for share in WIDTHS)
            return tuple(width for width in widths if width >= NARROWEST)
        return WIDTHS_AMONG_SEVERAL if self.budget.params else (1.0,)

    def _default_resolutions(self) -> list[Size]:
        """A trained model may bear only a small step down."""
        near = [round(side_of(self._own) * 7 / 8 / 16) * 16] * self.builder.family.trained
        return up_to(self._own, [*RESOLUTIONS, *filter(None, near)], self.aspect, 1.1)

    def _narrowest(self, side: Size) -> Variant | None:
        """Nothing is narrowed to learn whether a resolution works."""
        widest = self.variant(max(self.widths), side)
        return widest if self.possible(widest) else None

    def _usual(self, variant: Variant) -> Variant:
        """At the resolution from which the MACs at any other are estimated."""
        return replace(variant, resolution=self._reference)

    def _estimate(self, variant: Variant) -> int:
        return round(
            self.costs.of(self._usual(variant)).macs
            * (variant.side / side_of(self._reference)) ** 2
        )

    def _variants(
        self, cuts: list[str | None], deadline: float, progress: Progress
    ) -> list[Variant]:
        near = sorted(self.offered, key=lambda side: abs(side_of(side) - USUAL_SIDE))
        self._reference = next(side for side in near if self._narrowest(side))
        variants, filler, budget = list[Variant](), Filler(self.costs), self.budget
        fine = fine_sizes(self.offered[0], self.offered[-1], self.aspect)
        filled, fitting = self.fills_resolutions, 0.0
        for width in sorted(self.widths, reverse=True):
            progress(f"Sizing {self.name}", 0, 0)
            for cut in cuts:
                if variants and monotonic() > deadline:
                    self.complete = False
                    return variants
                usual = self._usual(self.variant(width, 0, cut))
                if not self.possible(usual):
                    continue
                sides = sorted({*self.offered, *(fine if filled else ())}, key=side_of)
                row = [replace(usual, resolution=side) for side in sides]
                top: Variant | None = row[-1]
                if fitting and cut != cuts[0] and not (budget.memory or self.costs.timer.listed):
                    # A cut is seldom run, so it is only taken to fit as its MACs do.
                    top = next((v for v in row[::-1] if self._estimate(v) <= fitting), None)
                elif budget:
                    guess = usual.side / sqrt(min(self.costs.share(usual), 1e3))
                    top = last_that_fits(row, "side", filler.share, guess)
                    used = self.costs.share(top) if top and budget.grows_with_input else inf
                    fitting = self._estimate(top) / max(used, 0.5) if top else 0
                if top:
                    lower = (v for v in row if v.side < top.side and v.resolution in self.offered)
                    variants += [*lower, top]
            whole = any(variant.cut == self.smallest.cut for variant in variants)
            if whole and self.several and not self.offer.widths:
                break
        return variants

    def _described(self, space: Space) -> Space:
        whole = self._usual(self.variant(max(self.widths), 0))
        model, example = self.costs.network(self.smallest), self.example
        most = max(map(self._estimate, space.variants))
        row = (replace(whole, resolution=side) for side in self.offered)
        beyond = (
            v for v in row if v not in space.variants and self._estimate(v) < SHOWN_BEYOND * most
        )
        family, own = self.builder.family, self.variant(self.builder.family.width, self._own)
        sides = [self._own] if family.known_resolution else self.offered[-MOST_GUESSES:]
        originals = (replace(own, resolution=side) for side in sides if family.trained)
        return replace(
            space,
            macs=self._estimate,
            params=lambda variant: self.costs.of(self._usual(variant)).params,
            originals=tuple(filter(self.possible, originals)),
            own_width=family.width,
            beyond=tuple(beyond) if self.budget else (),
            usual_macs=self._estimate(replace(whole, resolution=USUAL_SIDE)) / whole.width**2,
            layers=record_calls(model, example).stop,
        )
