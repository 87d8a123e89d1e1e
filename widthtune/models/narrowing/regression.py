"""Least squares that stay near a first guess where the sample says little."""

import torch
from torch import Tensor

TINY = 1e-30  # keeps channels that are always zero from dividing by it
_STRENGTH = 2
_COPY = 0.01  # channels whose difference has under this share of their energy are copies


def gram(rows: Tensor) -> Tensor:
    """`rows.T @ rows`. NumPy sees that it is symmetric, and does half the work."""
    values = rows.numpy()
    return torch.from_numpy(values.T @ values)


def ridge(rows: Tensor, errors: Tensor) -> Tensor:
    """The change of coefficients, columns of `rows` × columns of `errors`, that explains the
    errors. The penalty is a multiple of the mean square of a row, so it fades as rows are added."""
    few = len(rows) < rows.shape[1]
    square = gram(rows.T if few else rows)
    square.diagonal().add_(square.trace() * _STRENGTH / len(rows) + TINY)
    factor = torch.linalg.cholesky(square)
    if few:
        return rows.T @ torch.cholesky_solve(errors, factor)
    return torch.cholesky_solve(rows.T @ errors, factor)


def rebuild(narrow: Tensor, wide: Tensor, kept: Tensor, centred: bool) -> Tensor:
    """The matrix that best turns observations of narrow channels into those of the wide ones.
    `kept` says which wide channel each narrow one stands for, if any."""
    if centred:
        narrow, wide = narrow - narrow.mean(0), wide - wide.mean(0)
    energy = wide.square().sum(0)
    distances = narrow.square().sum(0)[:, None] - 2 * narrow.T @ wide + energy
    nearest = distances.min(0)
    sources = torch.where(nearest.values < _COPY * energy, nearest.indices, -1)
    sources[kept[kept >= 0]] = torch.arange(len(kept))[kept >= 0]
    guess = (sources == torch.arange(len(kept))[:, None]).to(wide.dtype)
    return guess + ridge(narrow, wide - narrow[:, sources] * (sources >= 0))
