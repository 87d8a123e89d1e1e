"""The loss and the validation score of a full training, read as it goes."""

from contextlib import suppress
from dataclasses import astuple, dataclass
from math import isfinite
from typing import Any

import numpy as np
import torch

from widthtune.data.images import Split
from widthtune.data.splits import stratified_sample
from widthtune.errors import WidthtuneError
from widthtune.training.hardware import seeded
from widthtune.training.loop import Diverged, Trainer

MOST_POINTS, STEPS_A_POINT = 30, 100
# Images validated along the way for each one trained on. One takes a third as long, or less.
VALIDATED = 0.15
FEWEST_VALUES = 200


@dataclass(frozen=True)
class Point:
    step: int
    epoch: float
    loss: float  # the mean since the point before, with any label smoothing
    score: float | None  # on a sample, except at the last point; None if there is none


def _sample(val: Split, most: int) -> Split:
    if val.labels.ndim > 1:  # tags or numbers
        return val.shuffled(max(most, FEWEST_VALUES))
    chosen = stratified_sample(val.labels, most, None)
    return Split(val.rows[chosen], val.labels[chosen])


class Curve:
    """A point each epoch, but more in few long epochs and fewer in many short ones."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self.points = trainer, list[Point]()
        recipe, images = trainer.recipe, trainer.batches.images
        seen = recipe.steps * recipe.batch_size
        self.epochs = seen / len(images.train.rows)
        count = min(max(int(self.epochs), recipe.steps // STEPS_A_POINT, 1), MOST_POINTS)
        self._steps = set(np.ceil(np.linspace(0, recipe.steps, count + 1)[1:]).astype(int).tolist())
        self._sample = _sample(images.val, int(VALIDATED * seen / max(1, count - 1)))
        self._losses, self._count = torch.zeros((), device=trainer.device), 0

    def after_step(self) -> None:
        self._losses, self._count = self._losses + self.trainer.loss, self._count + 1
        if self.trainer.recipe.steps > self.trainer.step in self._steps:
            self.add(self._validate())

    def add(self, validation: float | None) -> None:
        step, loss = self.trainer.step, self._losses.item() / max(1, self._count)
        if not isfinite(loss):
            raise Diverged
        epoch = self.epochs * step / self.trainer.recipe.steps
        self.points.append(Point(step, round(epoch, 1), round(loss, 4), validation))
        self._losses, self._count = torch.zeros_like(self._losses), 0

    def _validate(self) -> float | None:
        """Training goes on as if this had not happened: modes and random state are put back."""
        trainer, validation = self.trainer, None
        modes = {module: module.training for module in trainer.model.modules()}
        # A sample may lack every rare tag, and then can't be scored.
        with seeded(0, trainer.device), suppress(Diverged, WidthtuneError):
            validation = trainer.score(self._sample).value
        for module, mode in modes.items():
            module.training = mode
        return validation

    def status(self) -> str:
        if not self.points:
            return f"epoch 0 of {round(self.epochs, 1):g}"
        last, metric = self.points[-1], self.trainer.target.metric
        validation = "" if last.score is None else f", validation {metric.text(last.score)}"
        return (
            f"epoch {last.epoch:g} of {round(self.epochs, 1):g}, loss {last.loss:.3f}{validation}"
        )

    def state_dict(self) -> dict[str, Any]:
        points = [astuple(point) for point in self.points]
        return {"points": points, "losses": self._losses.item(), "count": self._count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.points, self._count = [Point(*point) for point in state["points"]], state["count"]
        self._losses.fill_(state["losses"])
