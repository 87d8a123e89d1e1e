"""Which training steps the tracker looks at, and which positions of a layer's output.

Each layer has a budget of rows, which its batches share by weight. So the n-th gives an n-th of
it, and a wide layer's earlier ones are cut back to match. The estimate is then as good after one
batch as after a thousand.
"""

from functools import lru_cache
from itertools import count
from math import ceil, gcd

import torch
from torch import Tensor, nn

from widthtune.flow import CONVOLUTIONS
from widthtune.saturation.moments import FEWEST_ROWS, Moments

ROWS_PER_DIMENSION = 8
# The aim is one dimension or a hundredth of the width, so narrow layers need more for theirs.
NARROW, NARROW_ROWS = 128, 2048
WIDE = 256  # above it, a row costs far more to multiply than to keep
FIRST_STEPS, LEAST_CHANCE = 16, 1 / 4
# Multiples of these two fractions bunch least, and not in step with each other.
_GOLDEN, _SILVER = (5**0.5 - 1) / 2, 2**0.5 - 1


def _inputs(layer: nn.Module) -> int | None:
    """How many numbers each output position is computed from."""
    if isinstance(layer, CONVOLUTIONS):
        return layer.in_channels * torch.Size(layer.kernel_size).numel()
    return layer.in_features if isinstance(layer, nn.Linear) else None


def _coprime(total: int, first: int, step: int = 1) -> int:
    return next(number for number in count(first, step) if gcd(number, total) == 1)


@lru_cache
def _strides(images: int, places: int) -> tuple[int, int]:
    """The step between picks, and how many such steps lie between two batches' first picks.

    Near the golden section, any stretch of steps is spread evenly over the images. With no factor
    in common with their number, it also takes each place within an image in turn. The second does
    the same across batches, wherever their picks are cut off.
    """
    total = images * places
    across = _coprime(places, round(places * _GOLDEN)) + places * round(images * _SILVER)
    return _coprime(total, round(total * _GOLDEN)), _coprime(total, across, places)


def _picks(
    shape: torch.Size, batch: int, wanted: int, device: torch.device, flat: bool
) -> list[Tensor]:
    """An index for each axis of `shape`, or a `flat` one for them all."""
    total = shape.numel()
    step, across = _strides(shape[0], total // shape[0])
    start = batch * across * step % total
    index = [torch.arange(start, start + wanted * step, step, device=device).remainder_(total)]
    for size in () if flat else reversed(shape[1:]):
        index[:1] = index[0] // size, index[0] % size
    return index


class Sampler:
    """Not safe under threads. It draws no random numbers."""

    def __init__(self, model: nn.Module) -> None:
        self._inputs = {name: _inputs(layer) for name, layer in model.named_modules()}
        self._so_far: dict[str, tuple[int, int, float]] = {}  # budget, batches and weight
        self._steps = 0
        self._picks = lru_cache(16)(_picks)  # the layers of a stage take the same

    def step_weight(self) -> float:
        """How many training steps the next stands for; 0 if it is passed over.

        The steps taken are evenly spread, but have no period that the batches could share.
        """
        self._steps += 1
        chance = min(1, max(LEAST_CHANCE, FIRST_STEPS / self._steps))
        return 1 / chance if self._steps * _GOLDEN % 1 < chance else 0

    def restart(self) -> None:
        self._steps = 0
        self._so_far.clear()

    def _budget(self, name: str, width: int) -> int:
        # The widest layers expand a narrower input, and can't span more dimensions than it has.
        span = min(width, self._inputs.get(name) or width)
        if width <= WIDE:
            narrow = NARROW_ROWS * NARROW // max(width, NARROW)
            return max(ROWS_PER_DIMENSION * span, narrow)
        # Twice as many make up for those that are cut. An expansion needs fewer, as a hundredth of
        # its width is a larger part of its span.
        return max(2 * ROWS_PER_DIMENSION * span**2 // width, 2 * width, NARROW_ROWS)

    def moments(self, name: str, width: int) -> Moments:
        """Empty, for the layer's rows."""
        return Moments(width, self._budget(name, width) if width > WIDE else None)

    def rows(self, name: str, features: Tensor, weight: float) -> Tensor:
        """A copy of some rows, to stand for `weight`. Any number of the first are even too."""
        shape, width = features.shape[:-1] or torch.Size([1]), features.shape[-1]
        total = shape.numel()
        budget, batches, seen = self._so_far.get(name) or (self._budget(name, width), 0, 0)
        self._so_far[name] = budget, batches + 1, seen + weight
        wanted = min(total, max(FEWEST_ROWS, ceil(budget * weight / (seen + weight))))
        flat = features.is_contiguous() or len(shape) == 1
        index = self._picks(shape, batches, wanted, features.device, flat)
        if flat:
            return features.reshape(total, width).index_select(0, index[0])
        return features[tuple(index)]
