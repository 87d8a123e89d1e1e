"""Which positions of a layer's output the tracker looks at.

A layer's first batch gives many positions and its n-th an n-th of them, weighted to stand for the
whole batch. The estimate is then as good after one batch as after a thousand.
"""

from collections import Counter
from math import log2

import torch
from torch import Tensor, nn

from widthtune.flow import CONVOLUTIONS

ROWS_PER_DIMENSION = 8
# The aim is one dimension or a hundredth of the width, so narrow layers need more for theirs.
NARROW, NARROW_ROWS = 128, 2048
FEWEST_ROWS = 16
_STEPS_PER_DOUBLING = 2  # layers that want about as many rows share one draw


def _inputs(layer: nn.Module) -> int | None:
    """How many numbers each output position is computed from."""
    if isinstance(layer, CONVOLUTIONS):
        return layer.in_channels * torch.Size(layer.kernel_size).numel()
    return layer.in_features if isinstance(layer, nn.Linear) else None


class Sampler:
    """Not safe under threads. It leaves torch's own random state alone."""

    def __init__(self, model: nn.Module, exact: bool) -> None:
        self._exact = exact
        self._inputs = {name: _inputs(layer) for name, layer in model.named_modules()}
        self._batches: Counter[str] = Counter()
        self._generators: dict[torch.device, torch.Generator] = {}
        self._draws: dict[tuple[int, int, torch.device], Tensor] = {}
        self._drawn_for = 0

    def restart(self) -> None:
        self._batches.clear()
        self._drawn_for = 0

    def rows(self, name: str, features: Tensor) -> Tensor:
        """Rows of `features`, copied, since an in-place operation may follow."""
        width = features.shape[-1]
        total = features.numel() // width
        batch = self._batches[name] = self._batches[name] + 1
        # The widest layers expand a narrower input, and can't span more dimensions than it has.
        span = min(width, self._inputs.get(name) or width)
        first = max(ROWS_PER_DIMENSION * span, 2 * width, NARROW_ROWS * min(1, NARROW / width))
        share = max(FEWEST_ROWS, first / batch)
        wanted = round(2 ** (round(_STEPS_PER_DOUBLING * log2(share)) / _STEPS_PER_DOUBLING))
        if self._exact or total <= wanted:
            return features.clone(memory_format=torch.contiguous_format).view(total, width)
        if batch != self._drawn_for:
            self._draws, self._drawn_for = {}, batch
        if (key := (total, wanted, features.device)) not in self._draws:
            self._draws[key] = self._draw(*key)
        picks, index = self._draws[key], []
        if features.is_contiguous():
            return features.view(total, width).index_select(0, picks)
        for size in reversed(features.shape[:-1]):
            index.append(picks % size)
            picks = picks // size
        return features[tuple(reversed(index))]

    def _draw(self, total: int, wanted: int, device: torch.device) -> Tensor:
        """One position from each of `wanted` equal stretches, so that every image has its share."""
        if device not in self._generators:
            self._generators[device] = torch.Generator(device).manual_seed(0)
        edges = torch.arange(wanted + 1, device=device) * total // wanted
        draws = torch.randint(1 << 30, (wanted,), device=device, generator=self._generators[device])
        return edges[:-1] + draws % edges.diff()
