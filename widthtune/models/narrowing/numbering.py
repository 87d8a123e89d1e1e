"""Numbers for channels, and what is known of each: which are one channel, and where it goes."""

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from widthtune.models.axes import varying_axes


def along(values: Tensor, dim: int, ndim: int) -> Tensor:
    """A vector, shaped to broadcast along one axis of a tensor."""
    return values.reshape([-1 if axis == dim else 1 for axis in range(ndim)])


def compact(ids: Tensor) -> Tensor:
    """With size 1 along the axes on which nothing changes."""
    ids = ids[tuple(slice(None if stride else 1) for stride in ids.stride())]
    varying = varying_axes(ids)
    return ids[tuple(slice(None if dim in varying else 1) for dim in range(ids.ndim))].clone()


class Numbering:
    def __init__(self) -> None:
        self.count = 0
        self._joins: list[Tensor] = [torch.empty(2, 0, dtype=torch.long)]
        self._products: list[Tensor] = []
        self._marks: list[tuple[Tensor, Tensor]] = []
        self._unmixable: list[Tensor] = [torch.empty(0, dtype=torch.long)]

    def new(self, count: int) -> Tensor:
        self.count += count
        return torch.arange(self.count - count, self.count)

    def join(self, one: Tensor, other: Tensor, product: bool = False) -> None:
        """Element by element, these are kept or dropped together. In a `product`, such as of
        queries and keys, they still hold different values."""
        pairs = torch.stack(torch.broadcast_tensors(one, other)).reshape(2, -1)
        (self._products if product else self._joins).append(pairs)

    def merge(self, ids: Tensor, dim: int) -> Tensor:
        """Join all along one axis, and return the first."""
        if ids.shape[dim] > 1:
            self.join(ids, ids.narrow(dim, 0, 1))
        return ids.narrow(dim, 0, 1)

    def mark(self, ids: Tensor, places: Tensor) -> None:
        """Note that channels pass here, each at a place that narrowing does not change: its
        group, say, or its head. The wide and the narrow network make the same calls."""
        seeded = torch.Generator().manual_seed(len(self._marks))
        codes = torch.randint(1 << 40, (int(places.max()) + 1,), generator=seeded)
        ids, codes = torch.broadcast_tensors(ids, codes[places])
        self._marks.append((ids.flatten(), codes.flatten()))

    def forbid_mixing(self, ids: Tensor) -> None:
        """Note that something here would not work on a linear mixture of these channels."""
        self._unmixable.append(ids.flatten())

    def channels(self, products: bool = True) -> Tensor:
        """For each number, its channel: all that were joined have the same."""
        pairs = torch.cat(self._joins + (self._products if products else []), 1).numpy()
        graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), 2 * (self.count,))
        return torch.from_numpy(connected_components(graph, directed=False)[1]).long()

    def routes(self, channels: Tensor) -> Tensor:
        """For each channel, a hash of all its marks. Equal ones can stand in for each other."""
        ids, codes = map(torch.cat, zip(*self._marks, strict=True))
        return codes.new_zeros(int(channels.max()) + 1).index_add_(0, channels[ids], codes)

    def unmixable(self) -> Tensor:
        return torch.cat(self._unmixable)
