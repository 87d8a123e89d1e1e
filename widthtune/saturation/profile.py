"""A network's saturations in forward order, with their mean and tails."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from widthtune.errors import WidthtuneError

BAND = (0.2, 0.3)
TAIL_LAYERS = 3
TAIL_RATIO = 0.5


@dataclass(frozen=True)
class Tail:
    """Layers `start` to `stop - 1`, whose mean is `ratio` times that of the other layers."""

    start: int
    stop: int
    ratio: float


@dataclass(frozen=True)
class Layer:
    name: str
    width: int
    dimension: int

    @property
    def saturation(self) -> float:
        return self.dimension / self.width


@dataclass(frozen=True)
class Skipped:
    """A layer that has no figure, and why."""

    name: str
    reason: str


@dataclass(frozen=True)
class Profile:
    layers: tuple[Layer, ...]
    skipped: tuple[Skipped, ...] = ()
    diverged: bool = False

    @property
    def mean(self) -> float:
        """The mean saturation; NaN if no layer has a figure or the network diverged."""
        if self.diverged or not self.layers:
            return float("nan")
        return fmean(layer.saturation for layer in self.layers)

    @property
    def tails(self) -> list[Tail]:
        return [] if self.diverged else find_tails([layer.saturation for layer in self.layers])

    def metrics(self, prefix: str = "saturation/") -> dict[str, float]:
        """A flat dict for TensorBoard, W&B or MLflow, in the characters that all three accept."""
        layers = {
            f"layers/{layer.name.replace('#', '-')}": layer.saturation for layer in self.layers
        }
        flat = {"mean": self.mean, "tails": float(len(self.tails)), **layers}
        return {prefix + key: value for key, value in flat.items()}

    def __str__(self) -> str:
        from widthtune.report.profile import profile_text

        return profile_text(self)


def find_tails(saturations: Sequence[float]) -> list[Tail]:
    """Runs of three or more layers whose mean is at most half the mean of the others.

    Of overlapping runs, the one with the largest variance between it and the rest is kept.

    >>> [(tail.start, tail.stop) for tail in find_tails([0.6, 0.7, 0.1, 0.1, 0.1])]
    [(2, 5)]
    """
    values = np.asarray(saturations, float)
    if values.ndim != 1 or not np.isfinite(values).all() or (values < 0).any():
        raise WidthtuneError("find_tails needs a flat list of finite saturations, none below 0.")
    count = len(values)
    running = np.concatenate([[0], values.cumsum()])
    start, stop = np.triu_indices(count + 1, TAIL_LAYERS)
    partial = stop - start < count
    start, stop = start[partial], stop[partial]
    length = stop - start
    total = running[stop] - running[start]
    inside, outside = total / length, (running[-1] - total) / (count - length)
    between = length * (count - length) * (outside - inside) ** 2
    open_ = (outside > 1e-12) & (inside <= TAIL_RATIO * outside + 1e-12)
    tails = []
    while open_.any():
        best = np.where(open_, between, -1).argmax()
        tails.append(Tail(int(start[best]), int(stop[best]), float(inside[best] / outside[best])))
        open_ &= (stop <= start[best]) | (start >= stop[best])
    return sorted(tails, key=lambda tail: tail.start)
