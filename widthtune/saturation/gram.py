"""The product of a matrix with itself, where most of the tracker's time goes."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

_WIDEST_PRODUCT = 192
_LARGE = 512  # columns


def _onednn_product(left: Tensor, right: Tensor) -> Tensor:
    return functional.linear(left.T.to_mkldnn(), right.T.to_mkldnn()).to_dense()


def _symmetric(rows: Tensor, product: Callable[[Tensor, Tensor], Tensor], widest: int) -> Tensor:
    if rows.shape[1] <= widest:
        return product(rows, rows)
    left, right = rows.chunk(2, 1)
    whole, cut = rows.new_empty(2 * [rows.shape[1]]), left.shape[1]
    whole[:cut, :cut] = _symmetric(left, product, widest)
    whole[cut:, cut:] = _symmetric(right, product, widest)
    whole[cut:, :cut] = across = product(right, left)
    whole[:cut, cut:] = across.T
    return whole


def gram(rows: Tensor) -> Tensor:
    """`rows.T @ rows` in little over half the time, as it is symmetric."""
    large = rows.shape[1] >= _LARGE and rows.is_cpu and rows.dtype == torch.float32
    if large and torch.backends.mkldnn.is_available():
        # On AMD's processors oneDNN multiplies twice as fast as MKL, but takes longer to start.
        return _symmetric(rows.T.contiguous().T, _onednn_product, _LARGE // 2)
    return _symmetric(rows, lambda left, right: left.T @ right, _WIDEST_PRODUCT)
