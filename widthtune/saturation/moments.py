"""A running mean and covariance in constant memory, and the eigenspace rule."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from widthtune.errors import WidthtuneError

SOFT_MARGIN = 0.02
# Each direction fitted to n sampled rows hides 1/n of the variance that is left, and choosing the
# best ones about as much again.
_OVERFIT = 2
_FEWEST_SUMMED = 2048
_WIDEST_PRODUCT = 192


class _Sums(NamedTuple):
    weight: float
    mean: Tensor
    scatter: Tensor


def _precision(tensor: Tensor) -> torch.dtype:
    return torch.float32 if tensor.device.type == "mps" else torch.float64  # MPS has no float64


def _gram(rows: Tensor) -> Tensor:
    """`rows.T @ rows` in little over half the time, as it is symmetric."""
    if rows.shape[1] <= _WIDEST_PRODUCT:
        return rows.T @ rows
    left, right = rows.chunk(2, 1)
    gram, cut = rows.new_empty(2 * [rows.shape[1]]), left.shape[1]
    gram[:cut, :cut], gram[cut:, cut:] = _gram(left), _gram(right)
    gram[cut:, :cut] = across = right.T @ left
    gram[:cut, cut:] = across.T
    return gram


class Moments:
    """Centred sums, so that a mean far above the spread costs no precision.

    Rows wait until there are more of them than channels. Until then they take less room than
    the sums would, and after that one large product is faster than many small ones.
    """

    def __init__(self, width: int) -> None:
        self.width, self.count = width, 0
        self._waiting: list[tuple[Tensor, float]] = []
        self._summed = 0
        self._excess = 0.0
        self._sums: _Sums | None = None

    def add(self, rows: Tensor, weight: float) -> None:
        """Keep observations, a row each, that together stand for `weight` observations."""
        self.count += len(rows)
        self._excess += weight * (weight / len(rows) - 1)
        self._waiting.append((rows, weight))
        if self.count - self._summed > max(self.width, _FEWEST_SUMMED):
            self._flush()

    def merge(self, other: "Moments") -> None:
        """Take in a copy of `other`, on the CPU."""
        self.count += other.count
        self._excess += other._excess
        self._waiting += [(rows.cpu(), weight) for rows, weight in other._waiting]
        if other._sums:
            weight, mean, scatter = other._sums
            self._pool(weight, mean.cpu(), scatter.cpu())

    def _flush(self) -> None:
        if not self._waiting:
            return
        waiting, self._waiting, self._summed = self._waiting, [], self.count
        rows = torch.cat([part for part, _ in waiting])
        rows = rows.to(torch.promote_types(rows.dtype, torch.float32))
        total = sum(weight for _, weight in waiting)
        weights = torch.cat(
            [rows.new_full([len(part)], weight / len(part)) for part, weight in waiting]
        )
        with torch.autocast(rows.device.type, enabled=False):
            first = rows[0].clone()
            rows -= first  # exactly zero for a constant layer
            offset = weights @ rows / total
            rows.sub_(offset).mul_(weights.sqrt()[:, None])
            self._pool(total, first.to(_precision(rows)) + offset, _gram(rows))

    def _pool(self, weight: float, mean: Tensor, scatter: Tensor) -> None:
        if self._sums is None:
            # Sums begun in inference mode could not be added to outside it.
            with torch.inference_mode(False):
                self._sums = _Sums(
                    0.0, *(torch.zeros_like(t, dtype=_precision(t)) for t in (mean, scatter))
                )
        before, shift = self._sums.weight, mean - self._sums.mean
        self._sums.scatter.add_(scatter).addr_(
            shift, shift, alpha=before * weight / (before + weight)
        )
        self._sums.mean.add_(shift, alpha=weight / (before + weight))
        self._sums = self._sums._replace(weight=before + weight)

    def thinning(self) -> float:
        """1/n - 1/N, for a sample that is worth n of the N observations. It is 0 for all N."""
        self._flush()
        assert self._sums
        return self._excess / self._sums.weight**2

    def finite(self) -> bool:
        sums = [self._sums.scatter.diagonal()] if self._sums else []
        return all(part.isfinite().all() for part in (*sums, *(rows for rows, _ in self._waiting)))

    def summary(self) -> tuple[Tensor, Tensor]:
        """The mean and the covariance."""
        self._flush()
        assert self._sums
        return self._sums.mean, self._sums.scatter / self._sums.weight


def check_delta(delta: float) -> None:
    if not 0 < delta <= 1:
        raise WidthtuneError(f"delta is {delta}, but must be above 0 and at most 1. Try 0.99.")


def dimension(eigenvalues: ArrayLike, delta: float, thinning: float = 0) -> int:
    """The most leading eigenvalues whose share of the variance is at most `delta`.

    One more is taken if that share falls over 0.02 short of `delta`, and never fewer than one.
    A sample makes the leading shares look too large; `thinning` takes that back.

    >>> dimension([0.5, 0.3, 0.18, 0.02], 0.99), dimension([0.5, 0.3, 0.1, 0.1], 0.99)
    (3, 4)
    """
    running = np.sort(np.clip(np.asarray(eigenvalues, float), 0, None))[::-1].cumsum()
    hidden = np.minimum(0.5, _OVERFIT * thinning * np.arange(1, len(running) + 1))
    shares = 1 - (1 - running / running[-1]) / (1 - hidden)
    count = int((shares <= delta + 1e-12).sum())
    if count == 0 or delta - shares[count - 1] > SOFT_MARGIN + 1e-12:
        count += 1
    return count
