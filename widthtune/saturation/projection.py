"""Confine each layer's output to its variance eigenspace, to see what the rest was worth."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from widthtune.errors import WidthtuneError
from widthtune.saturation.moments import check_delta, dimension
from widthtune.saturation.taps import Taps
from widthtune.saturation.tracker import SaturationTracker


@dataclass(frozen=True)
class Eigenspace:
    """A layer's mean output and the eigenvectors of its covariance, largest first, as columns."""

    mean: Tensor
    values: Tensor
    vectors: Tensor


def eigenspaces(tracker: SaturationTracker) -> dict[str, Eigenspace]:
    """For each layer in the tracker's profile."""
    moments, spaces = tracker.moments(), {}
    for layer in tracker.profile().layers:
        mean, covariance = moments[layer.name].summary()
        values, vectors = torch.linalg.eigh(covariance)
        spaces[layer.name] = Eigenspace(mean, values.flip(0), vectors.flip(1))
    if not spaces:
        raise WidthtuneError("No layer was measured. Run more images through the tracked model.")
    return spaces


class Projection(Taps):
    """Inside the `with` block, and only in evaluation mode, each layer's output is projected.

    Each position is mapped alike, as a 1 × 1 convolution would. With a `random_seed` the subspace
    is a random one of the same size. The mean is kept, since the variance is measured around it.
    """

    def __init__(
        self,
        model: nn.Module,
        spaces: Mapping[str, Eigenspace],
        delta: float = 0.99,
        random_seed: int | None = None,
    ) -> None:
        super().__init__(model)
        check_delta(delta)
        self.dimensions = {name: dimension(space.values, delta) for name, space in spaces.items()}
        self.total = sum(len(space.values) for space in spaces.values())
        generator = torch.Generator().manual_seed(random_seed or 0)
        self._maps: dict[str, tuple[Tensor, Tensor]] = {}
        for name, space in spaces.items():
            basis = space.vectors[:, : self.dimensions[name]]
            if random_seed is not None:
                basis = torch.linalg.qr(torch.randn(basis.shape, generator=generator).double()).Q
            matrix = basis @ basis.T
            self._maps[name] = matrix, space.mean - matrix @ space.mean

    @property
    def used(self) -> int:
        return sum(self.dimensions.values())

    def visit(self, name: str, features: Tensor) -> Tensor | None:
        if self.model.training or name not in self._maps:
            return None
        matrix, offset = (part.to(features) for part in self._maps[name])
        return nn.functional.linear(features, matrix, offset)
