"""The variants to choose from, and what is known of them before any training."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import isnan, nan

from widthtune.models.receptive_field import ReceptiveField
from widthtune.models.variant import Variant
from widthtune.scores import ACCURACY, Metric
from widthtune.shapes import Size, aspect_of, height_width, side_of
from widthtune.training.recipe import FULL_FINE_TUNING, SHORT_STEPS, narrowed_rate


@dataclass(frozen=True)
class Cost(Variant):
    params: int
    macs: int
    latency: float | None  # seconds for one batch; None until it is timed
    memory: int | None = field(default=None, kw_only=True)  # bytes, of a training step
    file_size: int | None = field(default=None, kw_only=True)  # bytes


@dataclass(frozen=True)
class Budget:
    params: float | None = None
    macs: float | None = None
    latency: float | None = None  # seconds for a batch of `latency_batch`
    latency_batch: int = 1
    memory: float | None = None  # bytes, for a training step of `step_batch` images
    step_batch: int | None = None
    runtime: str | None = None  # where latency was measured

    def __bool__(self) -> bool:
        return bool(self.limits)

    @property
    def limits(self) -> dict[str, float]:
        given = {
            "params": self.params,
            "macs": self.macs,
            "latency": self.latency,
            "memory": self.memory,
        }
        return {name: limit for name, limit in given.items() if limit}

    @property
    def grows_with_input(self) -> bool:
        return bool(self.limits.keys() - {"params"})

    def share(self, cost: Cost) -> float:
        """How much of its tightest limit is used, by the measures that have been taken."""
        used = ((getattr(cost, name) or 0) / limit for name, limit in self.limits.items())
        return max(used, default=0)


@dataclass(frozen=True)
class Space:
    """`variants` are within the budget. `macs` may build a model, so is asked only when needed."""

    variants: tuple[Variant, ...]
    macs: Callable[[Variant], int]
    classes: int  # or tags, or numbers
    side: float  # of the images as they come, as of a square with as many pixels
    fields: Mapping[str, ReceptiveField] = field(default_factory=dict)
    cuts: Mapping[str, frozenset[str]] = field(default_factory=dict)  # the layers that each keeps
    tolerance: float = 1.0  # in points of the metric
    budgeted: bool = False
    pretrained: bool = False
    full_convolutions: bool = True  # with BatchNorm, as the band was measured on
    use_saturation: bool = True
    steps: int | None = None  # of a short run, if the user set them
    usual_steps: int = SHORT_STEPS
    training: float = 1.0  # the planned training's length, over that of the shortest full one
    limits: tuple[str, ...] = ()  # the measures that the budget has
    lr: float = 0  # of a short run
    metric: Metric = ACCURACY
    guessing: float = nan  # the score of a model that has learned nothing; by default, of classes
    # Only for fine-tuning.
    params: Callable[[Variant], int] = lambda variant: 0
    originals: tuple[Variant, ...] = ()  # the user's trained model is the best of these
    beyond: tuple[Variant, ...] = ()  # over the budget, to show what more would buy
    full_steps: int = FULL_FINE_TUNING[1]  # that `train` would take on the search's images
    own_width: float = 1.0  # of the weights
    usual_macs: float = 1e8  # of the whole model at 128 px
    layers: int = 1  # in the whole model

    def __post_init__(self) -> None:
        if isnan(self.guessing):
            object.__setattr__(self, "guessing", 1 / self.classes)

    @property
    def first_steps(self) -> int:
        """Of a short run, before any is made longer."""
        return self.steps or self.usual_steps

    @property
    def widths(self) -> list[float]:
        return sorted({variant.width for variant in self.variants})

    @property
    def resolutions(self) -> list[Size]:
        return sorted({variant.resolution for variant in self.variants}, key=side_of)

    @property
    def tails_apply(self) -> bool:
        """Tails and receptive fields speak for convolutional networks."""
        return self.use_saturation and bool(self.fields)

    @cached_property
    def field_size(self) -> Size:
        """The pixels that the deepest units see along their narrowest path."""
        down, across = (
            max((field.sides[axis].smallest for field in self.fields.values()), default=0)
            for axis in (0, 1)
        )
        return down, across

    @cached_property
    def reach(self) -> float:
        """The `side` of the largest input of this shape that those units span both ways."""
        stretch = aspect_of(max(self.resolutions, key=side_of, default=1)) ** 0.5
        down, across = height_width(self.field_size)
        return min(down * stretch, across / stretch)

    def depth(self, cut: str | None) -> float:
        return float("inf") if cut is None else len(self.cuts[cut])

    def without(self, variants: Collection[Variant]) -> Space:
        kept, beyond = ([v for v in vs if v not in variants] for vs in (self.variants, self.beyond))
        return replace(self, variants=tuple(kept), beyond=tuple(beyond))

    def rate(self, variant: Variant, lr: float) -> float:
        """For this variant, where the weights as they come take `lr`."""
        return narrowed_rate(lr, variant.width, self.own_width) if self.pretrained else lr

    def dropped(self, cut: str | None) -> float:
        """The share of the layers that lie after a cut."""
        return 1 - len(self.cuts[cut]) / self.layers if cut else 0

    def cuts_before(self, cut: str | None) -> tuple[str, ...]:
        return tuple(other for other in self.cuts if self.depth(other) < self.depth(cut))
