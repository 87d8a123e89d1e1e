"""The sizes to choose from, and what is known of them before any training."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from widthtune.models.receptive_field import ReceptiveField


class Size(NamedTuple):
    width: float
    resolution: int

    def __str__(self) -> str:
        return f"width {self.width:g} at {self.resolution} px"


@dataclass(frozen=True)
class Budget:
    params: float | None = None
    macs: float | None = None
    latency: float | None = None  # seconds for a batch of `latency_batch`
    latency_batch: int = 1

    def __bool__(self) -> bool:
        return any((self.params, self.macs, self.latency))


@dataclass(frozen=True)
class Space:
    """`sizes` are within the budget. `macs` may build a model, so is asked only when needed."""

    sizes: tuple[Size, ...]
    macs: Callable[[Size], int]
    classes: int
    side: int  # of the images as they come
    fields: Mapping[str, ReceptiveField] = field(default_factory=dict)
    tolerance: float = 1.0  # in points of accuracy
    budgeted: bool = False
    pretrained: bool = False
    classic: bool = True  # full convolutions with BatchNorm, as the band was measured on
    use_saturation: bool = True

    @property
    def widths(self) -> list[float]:
        return sorted({size.width for size in self.sizes})

    @property
    def resolutions(self) -> list[int]:
        return sorted({size.resolution for size in self.sizes})

    @property
    def steered(self) -> bool:
        """Tails and receptive fields speak for convolutional networks trained from scratch."""
        return self.use_saturation and bool(self.fields) and not self.pretrained

    @property
    def banded(self) -> bool:
        return self.steered and self.classic

    @property
    def reach(self) -> int:
        """The pixels that the deepest units see along their narrowest path."""
        return max((field.smallest for field in self.fields.values()), default=0)
