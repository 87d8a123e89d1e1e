"""A running mean and covariance in constant memory, and the eigenspace rule."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from widthtune.errors import WidthtuneError

SOFT_MARGIN = 0.02


@dataclass
class Moments:
    """Centred sums, so that a mean far above the spread costs no precision."""

    count: int
    weight: float
    mean: Tensor
    scatter: Tensor

    @classmethod
    def empty(cls, width: int, device: torch.device) -> "Moments":
        dtype = torch.float32 if device.type == "mps" else torch.float64  # MPS has no float64
        # Sums begun in inference mode could not be added to outside it.
        with torch.inference_mode(False):
            mean = torch.zeros(width, dtype=dtype, device=device)
            return cls(0, 0.0, mean, mean.new_zeros(width, width))

    def add(self, rows: Tensor, weight: float) -> None:
        """Take in observations, a row each, that together stand for `weight` observations."""
        rows = rows.to(torch.promote_types(rows.dtype, torch.float32))
        first = rows[0]
        centred = rows - first  # exactly zero for a constant layer
        offset = centred.mean(0)
        centred -= offset
        mean = first.to(self.mean.dtype) + offset
        self._pool(len(rows), weight, mean, centred.T @ centred, weight / len(rows))

    def merge(self, other: "Moments") -> None:
        self._pool(other.count, other.weight, other.mean, other.scatter, 1.0)

    def _pool(self, count: int, weight: float, mean: Tensor, scatter: Tensor, scale: float) -> None:
        shift = mean - self.mean
        total = self.weight + weight
        self.scatter.add_(scatter, alpha=scale)
        self.scatter.addr_(shift, shift, alpha=self.weight * weight / total)
        self.mean.add_(shift, alpha=weight / total)
        self.count += count
        self.weight = total

    def cpu(self) -> "Moments":
        """A float64 copy on the CPU."""
        mean, scatter = (part.cpu().double().clone() for part in (self.mean, self.scatter))
        return Moments(self.count, self.weight, mean, scatter)

    def covariance(self) -> Tensor:
        return self.scatter / self.weight


def check_delta(delta: float) -> None:
    if not 0 < delta <= 1:
        raise WidthtuneError(f"delta is {delta}, but must be above 0 and at most 1. Try 0.99.")


def dimension(eigenvalues: ArrayLike, delta: float) -> int:
    """The most leading eigenvalues whose share of the variance is at most `delta`.

    One more is taken if that share falls over 0.02 short of `delta`, and never fewer than one.

    >>> dimension([0.5, 0.3, 0.18, 0.02], 0.99), dimension([0.5, 0.3, 0.1, 0.1], 0.99)
    (3, 4)
    """
    running = np.sort(np.clip(np.asarray(eigenvalues, float), 0, None))[::-1].cumsum()
    shares = running / running[-1]
    count = int(np.searchsorted(shares, delta + 1e-12, side="right"))
    if count == 0 or delta - shares[count - 1] > SOFT_MARGIN + 1e-12:
        count += 1
    return count
