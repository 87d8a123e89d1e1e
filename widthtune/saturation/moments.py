"""A running mean and covariance in constant memory, and the eigenspace rule."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from widthtune.errors import WidthtuneError
from widthtune.saturation.gram import gram

SOFT_MARGIN = 0.02
# Each direction fitted to n sampled rows hides 1/n of the variance that is left, and choosing the
# best ones about as much again.
_OVERFIT = 2
FEWEST_ROWS = 16  # of a batch
_FEWEST_SUMMED = 2048
_MOST_WAITING = 2**24  # numbers, in one layer
_NARROWEST_HALVED = 512
_JITTER = 1e-7  # of the variance: about what float32 loses


class _Sums(NamedTuple):
    weight: float
    mean: Tensor
    scatter: Tensor


def _precision(tensor: Tensor) -> torch.dtype:
    return torch.float32 if tensor.device.type == "mps" else torch.float64  # MPS has no float64


def _beside(rows: Tensor, values: np.ndarray, dtype: torch.dtype | None = None) -> Tensor:
    """`values` on the device of `rows`, without waiting for it."""
    return torch.as_tensor(values, dtype=dtype, device="cpu").to(rows.device, non_blocking=True)


class Moments:
    """Centred sums, so that a mean far above the spread costs no precision.

    Rows wait until there are more of them than channels. Until then they take less room than
    the sums would, and after that one large product is faster than many small ones. With a
    `budget` they wait for longer, and each batch is cut back to its share of that many rows: the
    product is the dear part, and a row adds little to it if other batches have far fewer.
    """

    def __init__(self, width: int, budget: int | None = None) -> None:
        self.width, self.count = width, 0
        self._budget, self._weight = budget, 0.0
        room = min(2 * budget, _MOST_WAITING // width) if budget else _FEWEST_SUMMED
        self._room, self._held = max(width, room), 0
        self._waiting: list[Tensor] = []
        self._sizes: list[int] = []  # of the batches that the waiting rows came in
        self._weights: list[float] = []
        self._excess = 0.0
        self._sums: _Sums | None = None

    def add(self, rows: Tensor, weight: float) -> None:
        """Keep observations, a row each, that together stand for `weight` observations."""
        size = rows.shape[0]
        self.count += size
        self._held += size
        self._weight += weight
        self._waiting.append(rows)
        self._sizes.append(size)
        self._weights.append(weight)
        if self._held > self._room:
            self._waiting, self._sizes = self._shares()
            self._held = sum(self._sizes)
            if self._held > 0.75 * self._room:  # it would soon be full again
                self._flush()

    def _shares(self) -> tuple[list[Tensor], list[int]]:
        """The waiting rows and sizes, with each batch cut back to its first rows."""
        if not self._budget or not self._waiting:
            return self._waiting, self._sizes
        sizes, rows = np.array(self._sizes), torch.cat(self._waiting)
        due = np.ceil(np.array(self._weights) * self._budget / self._weight).astype(int)
        kept = np.minimum(sizes, np.maximum(due, FEWEST_ROWS))
        ends = (sizes.cumsum() - sizes + kept).repeat(sizes)
        index = np.flatnonzero(np.arange(len(rows)) < ends)
        return [rows.index_select(0, _beside(rows, index))], kept.tolist()

    def merge(self, other: Moments) -> None:
        """Take in a copy of `other`, on the CPU."""
        waiting, sizes = other._shares()
        self.count += other.count
        self._held += sum(sizes)
        self._weight += other._weight
        self._excess += other._excess
        self._waiting += [rows.cpu() for rows in waiting]
        self._sizes += sizes
        self._weights += other._weights
        if other._sums:
            weight, mean, scatter = other._sums
            self._pool(weight, mean.cpu(), scatter.cpu())

    def _flush(self) -> None:
        if not self._waiting:
            return
        rows, sizes, total = torch.cat(self._waiting), self._sizes, sum(self._weights)
        each = np.divide(self._weights, sizes)
        self._excess += float((each - 1) @ self._weights)
        self._waiting, self._sizes, self._weights, self._held = [], [], [], 0
        rows = rows.to(torch.promote_types(rows.dtype, torch.float32))
        weights = _beside(rows, each.repeat(sizes), rows.dtype)
        with torch.autocast(rows.device.type, enabled=False):
            first = rows[0].clone()
            rows -= first  # exactly zero for a constant layer
            offset = weights @ rows / total
            rows.sub_(offset).mul_(weights.sqrt()[:, None])
            self._pool(total, first.to(_precision(rows)) + offset, gram(rows))

    def _pool(self, weight: float, mean: Tensor, scatter: Tensor) -> None:
        if self._sums is None:
            # Sums begun in inference mode could not be added to outside it.
            with torch.inference_mode(False):
                copies = (t.to(_precision(t), copy=True) for t in (mean, scatter))
                self._sums = _Sums(weight, *copies)
            return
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
        self._flush()
        assert self._sums
        return bool(self._sums.scatter.diagonal().isfinite().all())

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


def dimension_from_half(covariance: Tensor, delta: float, thinning: float) -> int | None:
    """`dimension` to within 1/500 of the width, in a third of the time; None if that can't be had.

    Half of a wide layer's channels often predict nearly all of its variance, which is taken to be
    1. Counting the rest for the leading directions, and then for the last, bounds the figure.
    """
    width = len(covariance)
    if width < _NARROWEST_HALVED:
        return None
    half = covariance[::2, ::2].clone()
    half.diagonal().add_(_JITTER)
    root, failed = torch.linalg.cholesky_ex(half)
    predicted = torch.linalg.solve_triangular(root, covariance[::2], upper=False)
    rest = 1 - float(predicted.square().sum())
    if failed or not 0 <= rest < (1 - delta) / 4:
        return None
    values = torch.linalg.eigvalsh(gram(predicted.T)).numpy()
    fewest = dimension([*values[:-1], values[-1] + rest], delta, thinning)
    most = dimension(np.append(values, np.full(width // 2, rest / (width // 2))), delta, thinning)
    return (fewest + most) // 2 if most - fewest <= width // 500 * 2 else None
