"""A run by the user's own training, in place of our loop and our data."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import isfinite
from typing import Any

import cloudpickle
import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook

from widthtune.data.survey import Survey
from widthtune.errors import WidthtuneError
from widthtune.models.builder import Builder
from widthtune.models.catalogue import Family, ModelLike, code_digest, find_family
from widthtune.models.cost import count_macs
from widthtune.progress import Progress
from widthtune.saturation.tracker import SaturationTracker
from widthtune.settings import Augmentation, Setup
from widthtune.shapes import Size, height_width
from widthtune.training.hardware import pick_device, seeded
from widthtune.training.task import Job, Task
from widthtune.training.trial import DIVERGED, Run, Trial

Function = Callable[[nn.Module, tuple[int, int, int], int, int], Any]

ASSUMED_ERROR = 0.005  # of a score, as nothing is known of the validation set
UNREAD_SHARE = 0.8  # of the steps, in which the network is not yet what it ends as


@dataclass(frozen=True)
class Objective:
    function: Function

    def __reduce__(self) -> tuple[Any, ...]:
        """A plain process pool can't send a lambda or a notebook's function."""
        return _unpickled, (cloudpickle.dumps(self.function),)

    def run(
        self, builder: Builder, run: Run, device: torch.device, on_step: Callable[[float], None]
    ) -> Trial:
        """Whatever the function raises passes through."""
        start, steps, passes = time.perf_counter(), run.recipe.steps, 0

        def count(module: nn.Module, args: Any) -> None:
            nonlocal passes
            if module is model and model.training:
                passes += 1
                if passes == round(UNREAD_SHARE * steps):
                    tracker.reset()
                on_step(min(1, passes / steps))

        with seeded(run.seed, device):
            model = builder.for_training(run)
            tracker, shape = (
                SaturationTracker(model),
                (builder.channels, *height_width(run.resolution)),
            )
            with register_module_forward_pre_hook(count), tracker:
                score = _checked(self.function(model, shape, steps, run.seed))
        seconds, profile = round(time.perf_counter() - start, 2), tracker.profile()
        if not isfinite(score):
            return Trial(run, run.recipe, seconds, failure=DIVERGED)
        macs = count_macs(builder.sample(run), builder.example(run.resolution))
        return Trial(run, run.recipe, seconds, None, score, ASSUMED_ERROR, profile, macs)


def _unpickled(content: bytes) -> Objective:
    return Objective(cloudpickle.loads(content))


def _checked(returned: Any) -> float:
    try:
        score = float(returned.detach() if isinstance(returned, torch.Tensor) else returned)
    except TypeError, ValueError, RuntimeError:
        raise WidthtuneError(
            f"The objective returned {returned!r}. Return one number, for which higher is better."
        ) from None
    if isfinite(score) and score > 1 + 1e-6:
        raise WidthtuneError(
            f"The objective returned {score:g}. Return a score for which higher is better and 1 is "
            "perfect: divide a percentage by 100, and negate a loss."
        )
    return min(score, 1) if isfinite(score) else score


class ObjectiveJob(Job):
    """It has no images. The highest resolution on offer is taken as theirs."""

    def __init__(
        self,
        model: ModelLike,
        objective: Function,
        setup: Setup,
        outputs: int | None,
        channels: int,
        highest: Size | None,
        progress: Progress,
    ) -> None:
        self.data_name = "objective"
        self.objective, self.progress, self._own = Objective(objective), progress, []
        self.family, self.device = self._family(model, setup.pretrained), pick_device(setup.device)
        shape = height_width(highest or self.family.resolution)
        self.survey = Survey(min(shape), shape, channels, 1)
        self.builder = Builder(self.family, outputs, channels, setup.pretrained)
        name, code = self.family.name, code_digest(objective)
        named = name if self.family.by_name else None
        self.task = Task(name, named, None, None, setup.pretrained, Augmentation(), listing=code)

    @staticmethod
    def _family(model: ModelLike, pretrained: bool) -> Family:
        return replace(find_family(model, pretrained), any_output=True)
