"""Each metric with its standard error, from the number of validation images.

For tags and numbers the error comes from each image's influence on the metric, which allows for
outputs that go wrong on the same images.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

# Of one output: its value, each image's influence on that, and any further variance.
Part = tuple[float, np.ndarray, float]


@dataclass(frozen=True)
class Score:
    """`each` and `mean_errors` have an entry for each output, which is None if it is not scored."""

    value: float  # of the target's metric: the mean of `each`
    error: float  # the standard error of that
    accuracy: float | None = None  # for classes: the plain share that is right
    each: tuple[float | None, ...] = ()  # a class's recall, a tag's average precision, or R²
    mean_errors: tuple[float | None, ...] = ()  # for numbers: absolute, in the user's units


def balanced_accuracy(correct: np.ndarray, labels: np.ndarray, classes: int = 0) -> Score:
    """The mean over classes, which guessing the largest does not win."""
    totals, right = np.bincount(labels, minlength=classes), np.bincount(labels, correct, classes)
    hits, counts = right[totals > 0], totals[totals > 0]
    smoothed = (hits + 0.5) / (counts + 1)  # a class with all right, or all wrong, is not certain
    error = np.sqrt((smoothed * (1 - smoothed) / counts).sum()) / len(counts)
    each = tuple(float(a / b) if b else None for a, b in zip(right, totals, strict=True))
    return Score(float((hits / counts).mean()), float(error), float(correct.mean()), each)


def mean_over_outputs(
    metric: Callable[[np.ndarray, np.ndarray], Part],
    predictions: np.ndarray,
    labels: np.ndarray,
    scored: np.ndarray,
) -> Score:
    """Each output that is `scored` counts alike, on the images whose label for it is known."""
    each: list[float | None] = [None] * len(scored)
    influence, variance = np.zeros(len(labels)), 0.0
    for at in np.flatnonzero(scored):
        known = ~np.isnan(labels[:, at])
        part = metric(predictions[known, at].astype(float), labels[known, at].astype(float))
        each[at], variance = float(part[0]), variance + part[2]
        influence[known] += part[1]
    values = [value for value in each if value is not None]
    error = np.sqrt((influence**2).sum() + variance) / len(values)
    return Score(float(np.mean(values)), float(error), each=tuple(each))


def average_precision(scores: np.ndarray, truth: np.ndarray) -> Part:
    """The mean of the precisions at each positive image. Equal scores share one threshold."""
    places = np.unique(-scores, return_inverse=True)[1]
    hits, passed, positives = np.bincount(places, truth), np.bincount(places).cumsum(), truth.sum()
    precision = hits.cumsum() / passed
    value = hits @ precision / positives
    # An image also moves the precision at every threshold that it passes.
    gain, loss = ((hits * x / passed)[::-1].cumsum()[::-1] for x in (1, precision))
    influence = (truth * (precision - value + gain)[places] - loss[places]) / positives
    # A few positives that all came first, or all last, are not certain.
    return value, influence, 0.25 / (positives * (positives + 1))


def random_precision(positives: np.ndarray, images: np.ndarray) -> np.ndarray:
    """The average precision that a random order has on average: a little over the tag's share."""
    harmonic = np.cumsum(1 / np.arange(1, images.max() + 1))[images - 1]
    return (positives - 1 + (images - positives) * harmonic / images) / (images - 1)


def r_squared(predictions: np.ndarray, truth: np.ndarray) -> Part:
    missed, spread = (truth - predictions) ** 2, (truth - truth.mean()) ** 2
    unexplained = missed.sum() / spread.sum()
    return 1 - unexplained, (unexplained * spread - missed) / spread.sum(), 0
