"""A linear output layer on fixed features, in closed form."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from widthtune.training.recipe import LABEL_SMOOTHING

PENALTIES = (0.01, 0.03, 0.1, 0.3, 1, 3, 10)  # for features of about unit variance
SCALES = tuple(2 ** (half / 2) for half in range(2, 17))  # from fitted values to logits
_LEAST_SPREAD = 0.3  # of the mean's, so that a nearly dead feature is not blown up


@dataclass(frozen=True)
class Linear:
    weight: Tensor
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return functional.linear(features.cpu().float(), self.weight, self.bias)


class Ridge:
    """Weighted ridge regression with an intercept, for any penalty after one decomposition."""

    def __init__(self, features: Tensor, targets: Tensor, weights: Tensor) -> None:
        features, self._targets = features.cpu().double(), targets.double()
        self._share = (weights / weights.sum()).double()[:, None]
        self._centre, self._level = ((x * self._share).sum(0) for x in (features, self._targets))
        spread = features.std(0)
        self._spread = spread + _LEAST_SPREAD * spread.mean() + 1e-12
        self._root = self._share.sqrt()
        self._rows = rows = (features - self._centre) / self._spread * self._root
        if len(rows) <= rows.shape[1]:
            self._values, self._basis = torch.linalg.eigh(rows @ rows.T)
        else:
            self._values, vectors = torch.linalg.eigh(rows.T @ rows)
            self._basis = rows @ vectors / self._values.clamp(min=1e-12).sqrt()
        self._parts = self._basis.T @ ((self._targets - self._level) * self._root)

    def left_out(self, penalty: float) -> Tensor:
        """What each row would be given by the fit to all the others."""
        kept = (self._values / (self._values + penalty))[:, None]
        fitted = self._basis @ (kept * self._parts) / self._root + self._level
        own = self._basis.square() @ kept + self._share
        return (fitted - own * self._targets) / (1 - own)

    def linear(self, penalty: float, scale: float = 1) -> Linear:
        dual = self._basis @ (self._parts / (self._values + penalty)[:, None])
        weight = dual.T @ self._rows / self._spread
        return Linear(
            (scale * weight).float(), scale * (self._level - weight @ self._centre).float()
        )


def fit_classes(features: Tensor, labels: Tensor, classes: int) -> Linear:
    """Classes count alike. The penalty and the logits' scale give the least left-out loss."""
    weights = 1 / labels.bincount()[labels]
    ridge = Ridge(features, functional.one_hot(labels, classes) - 1 / classes, weights)
    held = {penalty: ridge.left_out(penalty).float() for penalty in PENALTIES}

    def loss(pair: tuple[float, float]) -> float:
        each = functional.cross_entropy(
            held[pair[0]] * pair[1], labels, label_smoothing=LABEL_SMOOTHING, reduction="none"
        )
        return float(each @ weights)

    return ridge.linear(*min(product(PENALTIES, SCALES), key=loss))


def fit_outputs(
    features: Tensor,
    excess: Tensor,
    level: Tensor,
    loss: Callable[[Tensor], Tensor],
    scales: Sequence[float] = (1,),
) -> Linear:
    """For tags and numbers. `excess` is how far each output should lie above its `level`, or NaN.

    The penalty and the scale are those whose left-out outputs have the least `loss`.
    """
    # One decomposition serves all outputs, so the known values stand in for the missing ones.
    known = (~excess.isnan()).float().mean(0).clamp(min=1 / len(excess))
    ridge = Ridge(features, excess.nan_to_num() / known, torch.ones(len(excess)))
    held = {penalty: ridge.left_out(penalty).float() for penalty in PENALTIES}
    best = min(product(PENALTIES, scales), key=lambda pair: loss(level + held[pair[0]] * pair[1]))
    fitted = ridge.linear(*best)
    return Linear(fitted.weight, fitted.bias + level)
