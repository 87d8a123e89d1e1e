"""The relevant eigenspace: the least variance to keep before the network notices."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from widthtune.errors import WidthtuneError
from widthtune.flow import evaluating, logits_of
from widthtune.saturation.eager import every_module_called
from widthtune.saturation.projection import Eigenspace, Projection, eigenspaces
from widthtune.saturation.tracker import SaturationTracker

DELTAS = (0.9, 0.95, 0.98, 0.99, 0.995, 0.998, 0.999, 0.9995, 0.9999)
ALPHA = 0.01

Labelled = Iterable[tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Comparison:
    """The projected network against the plain one. Over several models, these are means."""

    delta: float
    dimensions: float
    accuracy: float
    t: float
    p: float


@dataclass(frozen=True)
class Relevance:
    accuracy: float
    total: int  # dimensions in the layers that are projected
    comparisons: tuple[Comparison, ...]

    @property
    def relevant(self) -> Comparison | None:
        """The smallest delta at which the test finds no difference. Larger ones may find one."""
        return next((row for row in self.comparisons if row.p >= ALPHA), None)


def correct(model: nn.Module, batches: Labelled) -> np.ndarray:
    """Which images the model gets right, in evaluation mode."""
    logits = logits_of(model)
    with evaluating(model) as device, every_module_called():
        hits = [logits(x.to(device)).argmax(1).cpu() == y.cpu() for x, y in batches]
    return torch.cat(hits).double().numpy()


def fit_eigenspaces(model: nn.Module, batches: Labelled) -> Mapping[str, Eigenspace]:
    """Of every layer but the output, as in the paper."""
    with SaturationTracker(model, exact=True, every_layer=True) as tracker:
        correct(model, batches)
    return eigenspaces(tracker)


def paired_test(projected: np.ndarray, plain: np.ndarray) -> tuple[float, float]:
    differences = projected - plain
    if np.ptp(differences) < 1e-12:  # no spread, where the t statistic is 0/0 or infinite
        return (
            (0.0, 1.0)
            if abs(differences[0]) < 1e-12
            else (float(np.sign(differences[0])) * 1e9, 0.0)
        )
    from scipy import stats  # it takes a second to import, and few callers get here

    result = stats.ttest_rel(projected, plain)
    return float(result.statistic), float(result.pvalue)


def relevant_eigenspace(
    models: nn.Module | Sequence[nn.Module],
    train: Labelled,
    val: Labelled,
    deltas: Iterable[float] = DELTAS,
) -> Relevance:
    """Scan `deltas` with a paired t-test: over several models' accuracies, or one model's images.

    `train` and `val` give (images, labels). `val` is held in memory, so that the pairs match.
    """
    group = [models] if isinstance(models, nn.Module) else list(models)
    if len(group) > 1 and iter(train) is train:
        train = list(train)
    val, deltas = list(val), sorted(deltas)
    if not (group and val and deltas):
        raise WidthtuneError("relevant_eigenspace needs a model, validation batches and a delta.")
    scores, used = [], []
    for model in group:
        spaces = fit_eigenspaces(model, train)
        scores.append([correct(model, val)])
        for delta in deltas:
            with Projection(model, spaces, delta) as projection:
                scores[-1].append(correct(model, val))
            used.append(projection.used)
    table = np.array(scores)  # models × (plain, then each delta) × images
    plain, *projected = table[0] if len(group) == 1 else table.mean(2).T
    dimensions = np.reshape(used, (len(group), -1)).mean(0)
    comparisons = (
        Comparison(delta, float(count), float(row.mean()), *paired_test(row, plain))
        for delta, count, row in zip(deltas, dimensions, projected, strict=True)
    )
    return Relevance(float(plain.mean()), projection.total, tuple(comparisons))
