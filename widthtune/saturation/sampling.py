"""Which positions of a layer's output the tracker looks at.

A layer's first batch gives many positions and its n-th an n-th of them, weighted to stand for the
whole batch. The estimate is then as good after one batch as after a thousand.
"""

from functools import lru_cache
from itertools import count
from math import gcd

import torch
from torch import Tensor, nn

from widthtune.flow import CONVOLUTIONS

ROWS_PER_DIMENSION = 8
# The aim is one dimension or a hundredth of the width, so narrow layers need more for theirs.
NARROW, NARROW_ROWS = 128, 2048
FEWEST_ROWS = 16
_GOLDEN = (5**0.5 - 1) / 2


def _inputs(layer: nn.Module) -> int | None:
    """How many numbers each output position is computed from."""
    if isinstance(layer, CONVOLUTIONS):
        return layer.in_channels * torch.Size(layer.kernel_size).numel()
    return layer.in_features if isinstance(layer, nn.Linear) else None


@lru_cache
def _stride(total: int) -> int:
    """A step that visits each of `total` positions once, and never bunches them.

    Near the golden section, any stretch of steps is spread evenly over the images. With no factor
    in common with `total`, it also takes each place within an image in turn.
    """
    return next(step for step in count(round(total * _GOLDEN)) if gcd(step, total) == 1)


class Sampler:
    """Not safe under threads. It draws no random numbers."""

    def __init__(self, model: nn.Module, exact: bool) -> None:
        self._exact = exact
        self._inputs = {name: _inputs(layer) for name, layer in model.named_modules()}
        self._so_far: dict[str, tuple[int, int]] = {}  # batches, and rows taken from them

    def restart(self) -> None:
        self._so_far.clear()

    def rows(self, name: str, features: Tensor) -> Tensor:
        """Rows of `features`, copied, since an in-place operation may follow."""
        width = features.shape[-1]
        total = features.numel() // width
        batches, taken = self._so_far.get(name, (0, 0))
        # The widest layers expand a narrower input, and can't span more dimensions than it has.
        span = min(width, self._inputs.get(name) or width)
        first = max(ROWS_PER_DIMENSION * span, 2 * width, NARROW_ROWS * min(1, NARROW / width))
        wanted = max(FEWEST_ROWS, round(first / (batches + 1)))
        self._so_far[name] = batches + 1, taken + wanted
        if self._exact or total <= wanted:
            return features.clone(memory_format=torch.contiguous_format).view(total, width)
        step = _stride(total)
        start = taken * step % total
        picks = torch.arange(start, start + wanted * step, step, device=features.device)
        picks %= total
        if features.is_contiguous():
            return features.view(total, width).index_select(0, picks)
        index = []
        for size in reversed(features.shape[:-1]):
            index.append(picks % size)
            picks = picks // size
        return features[tuple(reversed(index))]
