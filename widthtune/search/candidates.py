"""Which variants a model can take, and which of them fit the budget."""

from contextlib import suppress
from dataclasses import replace
from math import inf
from time import monotonic

import torch

from widthtune.data.survey import Survey
from widthtune.errors import WidthtuneError
from widthtune.forecast.space import Budget, Space
from widthtune.models.builder import Builder, WrongResolution
from widthtune.models.cuts import WrongCut
from widthtune.models.receptive_field import receptive_fields
from widthtune.models.scaling import TooLarge, WrongWidth
from widthtune.models.stages import find_cuts, kept_layers
from widthtune.models.variant import Variant
from widthtune.progress import Progress, silent
from widthtune.quantities import bytes_text, count_text, seconds_text
from widthtune.search.costs import Costs
from widthtune.search.filling import Filler
from widthtune.search.resolutions import aspect_for, default_resolutions, in_shape
from widthtune.search.timers import Timer
from widthtune.settings import Offer, Schedule
from widthtune.shapes import (
    Size,
    allowed,
    aspect_of,
    compact,
    same_shape,
    side_of,
    size_text,
    up_to,
)
from widthtune.training.recipe import batch_size, full_convolutions, short_steps

WIDTHS = (0.125, 0.25, 0.5, 1.0, 2.0)
# A budget is a sharp line, so the widths between are worth having.
BUDGET_WIDTHS = (0.125, 0.1875, 0.25, 0.375, 0.5, 0.75, 1.0, 1.5, 2.0)


class NothingFits(WidthtuneError):
    share: float = inf  # of the budget, that the cheapest variant takes


class Candidates:
    """All have one shape: that of the offer, or else the one that suits the images."""

    def __init__(
        self,
        builder: Builder,
        offer: Offer,
        survey: Survey,
        timer: Timer,
        several: bool = False,
        step_batch: int | None = None,
    ) -> None:
        self.builder, self.offer, self.survey, self.several = builder, offer, survey, several
        self.name = builder.family.name
        self.budget = Budget(
            offer.max_params,
            offer.max_macs,
            offer.max_latency,
            offer.latency_batch,
            offer.max_memory,
            batch_size(Schedule(batch_size=step_batch), builder.pretrained),
            timer.name,
        )
        self.costs = Costs(builder.for_sizing(), self.budget, timer)
        self.widths = list(offer.widths or self._default_widths())
        self._take_shape(aspect_for(builder.family, offer, survey, several))
        self._refusals: dict[str, dict[str, WidthtuneError]] = {}
        self.complete = True  # False if time ran out while sizing
        for width in self.widths:
            builder.check_width(width)
        self.smallest = self._smallest()

    def _take_shape(self, aspect: float) -> None:
        own, self.aspect = self.builder.family.resolution, aspect
        self._own = in_shape(own, aspect)
        self.offered = list(self.offer.resolutions or self._default_resolutions())

    def _default_widths(self) -> tuple[float, ...]:
        return BUDGET_WIDTHS if self.budget else WIDTHS

    def _default_resolutions(self) -> list[Size]:
        return default_resolutions(self._own, self.aspect)

    @property
    def fills_resolutions(self) -> bool:
        return self.budget.grows_with_input and not (
            self.offer.resolutions or self.costs.timer.listed
        )

    def recount(self, classes: int) -> None:
        for builder in (self.builder, self.costs.builder):
            builder.set_classes(classes)
        self.costs.forget()

    def variant(self, width: float, resolution: Size, cut: str | None = None) -> Variant:
        return Variant(width, resolution, cut=cut or self.builder.family.cut, model=self.name)

    @property
    def example(self) -> torch.Tensor:
        return self.costs.builder.example(self.smallest.resolution)

    def possible(self, variant: Variant) -> bool:
        """Whether it can be built. If not, the reason is kept for the report."""
        try:
            self.costs.of(variant)
        except WrongResolution as error:
            self._refuse("{} px", size_text(variant.resolution), error)
        except WrongWidth as error:
            self._refuse("width {}", f"{variant.width:g}", error)
        except WrongCut as error:
            self._refuse("a cut after {}", str(variant.cut), error)
        else:
            return True
        return False

    def _smallest(self) -> Variant:
        """The narrowest whole network, at the lowest resolution that it takes.

        Failing the usual ones, the images' own size is tried and, for a model alone, squares.
        """
        free, shape = not self.offer.resolutions, compact(self.survey.shape)
        images: list[Size] = [self.survey.side] * (self.aspect == 1)
        images += [shape] * (not self.several or same_shape(shape, self._own))
        for side in dict.fromkeys(self.offered + [*filter(allowed, images)] * free):
            if found := self._narrowest(side):
                if side not in self.offered:
                    self.offered, self._own, self.aspect = [side], side, aspect_of(side)
                return found
        if free and self.aspect != 1 and not self.several:
            self._take_shape(1)
            return self._smallest()
        last = [error for errors in self._refusals.values() for error in errors.values()][-1]
        if free and self.aspect != 1:
            raise WrongResolution(f"{last} With --resolutions 128,224, all models get squares.")
        raise last

    def _narrowest(self, side: Size) -> Variant | None:
        """Raises if the model runs at this resolution but can't be scaled at all."""
        objections: list[WrongWidth] = []
        for width in sorted(self.widths, key=lambda width: width == 1):
            if width == 1 and objections and not isinstance(objections[-1], TooLarge):
                break
            try:
                self.costs.of(variant := self.variant(width, side))
                return variant
            except WrongResolution as error:
                self._refuse("{} px", size_text(side), error)
                return None
            except WrongWidth as error:
                objections.append(error)
        if isinstance(objections[0], TooLarge):
            raise objections[0]
        raise WidthtuneError(f"{objections[0]} With --widths 1, only the resolution is searched.")

    def _refuse(self, axis: str, value: str, error: WidthtuneError) -> None:
        self._refusals.setdefault(axis, {})[value] = error

    @property
    def left_out(self) -> list[str]:
        """A sentence for each axis, with the last refusal's cause but not its remedy."""
        return [
            f"Left out: {axis.format(', '.join(errors))}. "
            f"{str([*errors.values()][-1]).rpartition('. ')[0]}."
            for axis, errors in self._refusals.items()
        ]

    def stock(self) -> Variant | None:
        """The model as it comes; None if it does not run at what we take for its own resolution."""
        with suppress(WidthtuneError):
            self.costs.of(variant := self.variant(self.builder.family.width, self._own))
            return variant
        return None

    def _cuts(self) -> list[str | None]:
        """Those that the user lists must all be possible."""
        if self.offer.cuts and not self.several:
            for cut in self.offer.cuts:
                self.costs.of(replace(self.smallest, cut=cut))
            return [cut or self.smallest.cut for cut in self.offer.cuts]
        if self.offer.cuts:  # among several models, each takes those that it has
            own = [cut for cut in self.offer.cuts if self.possible(replace(self.smallest, cut=cut))]
            return own or [None]
        found: list[str] = []
        for side in dict.fromkeys(
            [max(self._own, self.offered[-1], key=side_of), *self.offered[::-1]]
        ):
            with suppress(WrongResolution):
                model = self.costs.network(replace(self.smallest, resolution=side))
                found = find_cuts(model, self.costs.builder.example(side, 1))
                break
        cuts = [
            self.smallest.cut,
            *(cut for cut in found if self.possible(replace(self.smallest, cut=cut))),
        ]
        if not found:
            cause = "The network has no stage or block after which it could end. Name a module."
            self._refuse("{}", "cuts", WrongCut(cause))
        return cuts

    def _widths_at(self, side: Size) -> list[float]:
        taken = []
        for width in self.widths:
            try:
                self.costs.builder.check(
                    width, self.costs.stand_in(self.variant(width, side)).resolution
                )
                taken.append(width)
            except WidthtuneError as error:
                self._refuse("width {}", f"{width:g}", error)
        return taken

    def _variants(
        self, cuts: list[str | None], deadline: float, progress: Progress
    ) -> list[Variant]:
        """Unless the user lists them, widths or else resolutions are added that fill the budget."""
        offer, budget = self.offer, self.budget
        free_widths = not (offer.widths or self.costs.timer.listed)
        free_sides = self.fills_resolutions
        halfway = (1.5 * side_of(side) for side in self.offered if free_sides and free_widths)
        between = up_to(self.offered[-1], halfway, self.aspect, 1.1)
        sides = sorted({*self.offered, *between}, key=side_of)
        variants, usable, filler = list[Variant](), [], Filler(self.costs)
        for side in sides:
            progress(f"Sizing {self.name}", sides.index(side), len(sides))
            if not (narrowest := self._narrowest(side)):
                continue
            usable.append(side)
            widths, before = self._widths_at(side), len(variants)
            for cut in cuts:
                if variants and monotonic() > deadline:
                    self.complete = False
                    return variants
                row = [self.variant(width, side, cut) for width in widths]
                variants += filler.row(row, narrowest, free_widths) if budget and row else row
            if len(variants) == before:
                break  # more pixels cost more
        if size_text(self._own) in self._refusals.get("{} px", {}):
            self._own = usable[-1]
        if free_sides and not free_widths:
            variants += filler.highest(variants, self.offered, self.aspect)
        return variants

    def space(
        self, classes: int, training: float, deadline: float = inf, progress: Progress = silent
    ) -> Space:
        """Past the deadline it stops, as soon as it has any variant."""
        builder, cuts = self.builder, self._cuts()
        if not (variants := self._variants(cuts, deadline, progress)):
            raise self.nothing_fits()
        model = self.costs.network(self.smallest)
        space = Space(
            tuple(variants),
            lambda variant: self.costs.of(variant).macs,
            classes,
            self.survey.held(self.aspect),
            receptive_fields(model, self.example),
            kept_layers(model, self.example, filter(None, cuts)),
            self.offer.tolerance,
            bool(self.budget),
            builder.pretrained,
            full_convolutions(model),
            steps=self.offer.steps,
            usual_steps=short_steps(builder.pretrained),
            training=training,
            limits=tuple(self.budget.limits),
        )
        return self._described(space)

    def _described(self, space: Space) -> Space:
        return space

    def nothing_fits(self) -> NothingFits:
        cheapest = min(
            [*self.costs.known.values()], key=lambda cost: self.costs.share(cost.variant)
        )
        cost = self.costs.of(cheapest.variant, timed=True, memory=True)
        if not cost.latency:
            return NothingFits(
                f"No size that is within the budget is in {self.budget.runtime}. Give `widthtune "
                "candidates` the same models and sizes as `recommend`, or raise the budget."
            )
        error = NothingFits(
            f"No size is within the budget. The smallest, {cost.label}, has "
            f"{count_text(cost.params)} parameters and {count_text(cost.macs)} MACs, and takes "
            f"{seconds_text(cost.latency)} to run and {bytes_text(cost.memory or 0)} to train. "
            "Raise the budget, offer smaller --widths or --resolutions, or choose a smaller model."
        )
        error.share = self.budget.share(cost)
        return error
