"""What one trained network tells about its cuts: a linear classifier on the features at each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from torch import Tensor

from widthtune.records import ONCE_BALANCED_ACCURACY
from widthtune.training.targets import Target

SHRINKAGE = 0.02  # of the covariance towards its diagonal


@dataclass(frozen=True)
class Probe:
    cut: str | None  # None for the end of the whole network
    score: Annotated[float, ONCE_BALANCED_ACCURACY]


def classify(train: Sequence[Tensor], labels: np.ndarray, val: Sequence[Tensor]) -> np.ndarray:
    """Each validation row's class, by linear discriminant analysis with equal priors."""
    known, unknown = (torch.cat(list(rows)).cpu().double().numpy() for rows in (train, val))
    classes, index, counts = np.unique(labels, return_inverse=True, return_counts=True)
    centres = np.zeros((len(classes), known.shape[1]))
    np.add.at(centres, index, known / counts[index, None])
    within = known - centres[index]
    covariance = within.T @ within / len(known)
    covariance += np.diag(SHRINKAGE * covariance.diagonal() + 1e-12)
    weights = np.linalg.solve(covariance, centres.T)
    return classes[(unknown @ weights - (centres.T * weights).sum(0) / 2).argmax(1)]


def by_ridge(
    target: Target, train: Sequence[Tensor], labels: np.ndarray, val: Sequence[Tensor]
) -> np.ndarray:
    """Each validation row's answer. `labels` are those of the last rows of `train`."""
    fitted = target.fit(torch.cat([*train])[-len(labels) :], torch.from_numpy(labels))
    return target.answers(fitted(torch.cat([*val]))).numpy()
