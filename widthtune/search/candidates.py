"""Which sizes a model can take within a budget, and what each costs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from widthtune.errors import WidthtuneError
from widthtune.forecast.space import Budget, Size
from widthtune.models.builder import WrongResolution
from widthtune.models.cost import count_macs, count_params, measure_latency
from widthtune.models.scaling import TooLarge, WrongWidth
from widthtune.models.variant import Variant
from widthtune.quantities import count_text, seconds_text
from widthtune.training.memory import enough_memory
from widthtune.training.mps import safe_kernels
from widthtune.training.task import Job

WIDTHS = (0.125, 0.25, 0.5, 1.0, 2.0)
# A budget is a sharp line, so the widths between are worth having.
BUDGET_WIDTHS = (0.125, 0.1875, 0.25, 0.375, 0.5, 0.75, 1.0, 1.5, 2.0)
LOWEST_RESOLUTION = 32


@dataclass(frozen=True)
class Cost:
    params: int
    macs: int
    latency: float | None = None  # in seconds


def default_resolutions(own: int) -> list[int]:
    """Doublings from 32 px, then the model's own. Finer steps would be lost in the noise.

    >>> default_resolutions(224), default_resolutions(288), default_resolutions(28)
    ([32, 64, 128, 224], [32, 64, 128, 288], [28])
    """
    doublings = (LOWEST_RESOLUTION << power for power in range(7))
    return [*(side for side in doublings if side * 1.4 < own), own]


class Candidates:
    def __init__(self, job: Job, budget: Budget) -> None:
        self.job, self.budget = job, budget
        self.left_out: list[str] = []
        self._own = job.family.resolution
        self._costs: dict[Size, Cost] = {}

    def cost(self, size: Size, timed: bool = False) -> Cost:
        known, builder = self._costs.get(size), self.job.builder
        if known is None or (timed and known.latency is None):
            model, latency = builder.sample(Variant(*size)), None
            with enough_memory(f"Sizing {size}", "Choose a smaller size"):
                macs = count_macs(model, builder.example(size.resolution))
            if timed:
                remedy = "Lower --latency-batch, or choose a smaller size"
                with enough_memory(f"Timing {size}", remedy), safe_kernels(self.job.device):
                    batch = builder.example(size.resolution, self.budget.latency_batch)
                    latency = measure_latency(model, batch, self.job.device)
            known = self._costs[size] = Cost(count_params(model), macs, latency)
        return known

    def _fits(self, size: Size) -> bool:
        budget, cost = self.budget, self.cost(size)
        if cost.params > (budget.params or cost.params) or cost.macs > (budget.macs or cost.macs):
            return False
        return not budget.latency or (self.cost(size, timed=True).latency or 0) <= budget.latency

    def sizes(self, widths: Sequence[float], resolutions: Sequence[int], asked: bool) -> list[Size]:
        """Unless resolutions were `asked` for, a model that takes none gets the images' own."""
        sides: dict[int, WidthtuneError] = {}
        usable = [side for side in resolutions if self._takes(widths, side, sides)]
        if not usable and not asked and self._takes(widths, self.job.side, sides):
            usable = [self.job.side]
        if not usable:
            raise [*sides.values()][-1]
        self._own = usable[-1] if self._own in sides else self._own
        sizes, refused = [], dict[float, WidthtuneError]()
        for side in usable:
            self.job.progress("Sizing the model", usable.index(side), len(usable))
            for width in widths:
                try:
                    self.job.builder.check(width, side)
                    if self.budget and not self._fits(Size(width, side)):
                        break  # wider costs more
                    sizes.append(Size(width, side))
                except WidthtuneError as error:
                    refused[width] = error
        if not sizes:
            raise self._nothing_fits()
        for label, errors in (("{} px", sides), ("width {}", refused)):
            if errors:
                cause = str([*errors.values()][-1]).rpartition(". ")[0]  # without its remedy
                values = ", ".join(f"{value:g}" for value in errors)
                self.left_out.append(f"Left out: {label.format(values)}. {cause}.")
        return sizes

    def _takes(
        self, widths: Sequence[float], side: int, refusals: dict[int, WidthtuneError]
    ) -> bool:
        """Raises if the model runs at this resolution but can't be scaled at all."""
        objections = []
        for width in [width for width in widths if width != 1] or widths:
            try:
                self.cost(Size(width, side))
                return True
            except WrongResolution as error:
                refusals[side] = error
                return False
            except TooLarge:
                if width == 1 or 1 not in widths:
                    raise
                return self._takes([1], side, refusals)
            except WrongWidth as error:
                objections.append(error)
        raise WidthtuneError(f"{objections[0]} With --widths 1, only the resolution is searched.")

    def _nothing_fits(self) -> WidthtuneError:
        size = min(self._costs)
        cost = self.cost(size, timed=True)
        return WidthtuneError(
            f"No size is within the budget. The smallest, {size}, has {count_text(cost.params)} "
            f"parameters and {count_text(cost.macs)} MACs, and takes "
            f"{seconds_text(cost.latency or 0)}. Raise the budget, offer smaller --widths or "
            "--resolutions, or choose a smaller model."
        )

    def stock(self) -> Size | None:
        """The model as it comes; None if it does not run at what we take for its own resolution."""
        with suppress(WidthtuneError):
            self.cost(size := Size(1.0, self._own))
            return size
        return None
