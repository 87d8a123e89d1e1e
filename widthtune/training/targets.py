"""What a model predicts: one class, tags or numbers. Each brings its loss and its metric.

All three have the same methods. `predict` takes N × K logits to what the user wants to see, and
`answers` to what `score` compares with a `Split`'s labels: the same, but for classes their numbers.
`fit` gives the output layer that suits fixed features.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from widthtune.data.images import Images
from widthtune.data.outputs import varies
from widthtune.errors import WidthtuneError, some
from widthtune.scores import ACCURACY, PRECISION, R_SQUARED, Metric
from widthtune.training import metrics
from widthtune.training.metrics import Score
from widthtune.training.recipe import LABEL_SMOOTHING
from widthtune.training.ridge import Linear, fit_classes, fit_outputs

_RAREST = 1e-3
_TAG_SCALES = (0.25, 0.5, 1, 2, 4)


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    kind: Literal["class"] = "class"
    metric: ClassVar[Metric] = ACCURACY

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(logits, labels, label_smoothing=LABEL_SMOOTHING)

    def predict(self, logits: Tensor) -> Tensor:
        """Probabilities that add up to 1."""
        return logits.softmax(1)

    def answers(self, logits: Tensor) -> Tensor:
        return logits.argmax(1)

    def score(self, answers: np.ndarray, labels: np.ndarray) -> Score:
        return metrics.balanced_accuracy(answers == labels, labels, len(self.names))

    def guessing(self, labels: np.ndarray) -> float:
        return 1 / len(self.names)

    def fit(self, features: Tensor, labels: Tensor) -> Linear:
        return fit_classes(features, labels, len(self.names))


@dataclass(frozen=True)
class Tags:
    names: tuple[str, ...]
    shares: tuple[float, ...]  # of the training images; a tag on none or on all is not scored
    kind: Literal["tags"] = "tags"
    metric: ClassVar[Metric] = PRECISION

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        each = functional.binary_cross_entropy_with_logits(
            logits, labels.nan_to_num(), reduction="none"
        )
        return _mean_of_known(each, labels)

    def predict(self, logits: Tensor) -> Tensor:
        """Each tag's own probability."""
        return logits.sigmoid()

    answers = predict

    def score(self, answers: np.ndarray, labels: np.ndarray) -> Score:
        scored = self._scored(labels)
        return metrics.mean_over_outputs(metrics.average_precision, answers, labels, scored)

    def guessing(self, labels: np.ndarray) -> float:
        labels = labels[:, self._scored(labels)]
        counts = (labels == 1).sum(0), (~np.isnan(labels)).sum(0)
        return float(metrics.random_precision(*counts).mean())

    def fit(self, features: Tensor, labels: Tensor) -> Linear:
        # Near a tag's share, its logit moves this much faster than its probability.
        shares = torch.tensor(self.shares).clamp(_RAREST, 1 - _RAREST)
        excess = (labels - shares) / (shares * (1 - shares))
        loss = partial(self.loss, labels=labels)
        return fit_outputs(features, excess, shares.logit(), loss, _TAG_SCALES)

    def _scored(self, labels: np.ndarray) -> np.ndarray:
        return _scored(self.names, ~np.isin(self.shares, (0, 1)), labels)


@dataclass(frozen=True)
class Numbers:
    """The model gives each in training's standard deviations from training's mean."""

    names: tuple[str, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]  # a number with none is predicted as its mean, and not scored
    kind: Literal["number"] = "number"
    metric: ClassVar[Metric] = R_SQUARED

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return _mean_of_known((logits - self._standard(labels).nan_to_num()) ** 2, labels)

    def _standard(self, labels: Tensor) -> Tensor:
        std = labels.new_tensor([std or 1 for std in self.std])
        return (labels - labels.new_tensor(self.mean)) / std

    def predict(self, logits: Tensor) -> Tensor:
        """In the user's units."""
        return logits * logits.new_tensor(self.std) + logits.new_tensor(self.mean)

    answers = predict

    def score(self, answers: np.ndarray, labels: np.ndarray) -> Score:
        scored = _scored(self.names, np.array(self.std) > 0, labels)
        score = metrics.mean_over_outputs(metrics.r_squared, answers, labels, scored)
        misses = zip(np.abs(answers - labels, dtype=float).T, scored, strict=True)
        errors = tuple(float(np.nanmean(miss)) if kept else None for miss, kept in misses)
        return replace(score, mean_errors=errors)

    def guessing(self, labels: np.ndarray) -> float:
        """The best that one answer for every image can do."""
        return 0.0

    def fit(self, features: Tensor, labels: Tensor) -> Linear:
        level, loss = torch.zeros(len(self.names)), partial(self.loss, labels=labels)
        return fit_outputs(features, self._standard(labels), level, loss)


Target = Classes | Tags | Numbers


def target_for(images: Images) -> Target:
    names, labels = images.summary.classes, images.train.labels
    if images.summary.target == "class":
        return Classes(names)
    mean = tuple(np.nanmean(labels, 0, float).tolist())
    if images.summary.target == "tags":
        return Tags(names, mean)
    return Numbers(names, mean, tuple((np.nanstd(labels, 0, float) * varies(labels)).tolist()))


def _mean_of_known(losses: Tensor, labels: Tensor) -> Tensor:
    # A product, and not a selection: that would make a GPU wait for the count.
    known = ~labels.isnan()
    return (losses * known).sum() / known.sum().clamp(min=1)


def _scored(names: tuple[str, ...], learnt: np.ndarray, labels: np.ndarray) -> np.ndarray:
    if not (scored := learnt & varies(labels)).any():
        raise WidthtuneError(
            f"The images do not differ in {some(np.array(names)[learnt])}, so nothing can be "
            "scored. Give more images."
        )
    return scored
