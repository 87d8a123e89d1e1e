"""One run from plain data to plain data, so that it can happen in any process."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import isfinite
from typing import Any

import torch

from widthtune.data.batches import Batches
from widthtune.data.images import Images
from widthtune.errors import WidthtuneError, first_line
from widthtune.models.builder import Builder
from widthtune.models.stages import Call, last_block, pooled_outputs, record_calls
from widthtune.models.variant import Variant
from widthtune.records import plain, typed
from widthtune.saturation.profile import Layer, Profile, Tail
from widthtune.training.hardware import seeded
from widthtune.training.loop import PROFILE_IMAGES, Diverged, Trainer, score
from widthtune.training.memory import out_of_memory
from widthtune.training.probes import Probe, classify
from widthtune.training.recipe import Recipe

RETRIES = 2
_NO_PROFILE = Profile(())
DIVERGED, OUT_OF_MEMORY = "diverged", "out of memory"


@dataclass(frozen=True)
class Run(Variant):
    recipe: Recipe
    seed: int
    probed: tuple[str, ...] | None = None  # the cuts to fit probes at


@dataclass(frozen=True)
class Trial:
    """A finished run. `recipe` is the one that worked; a failed run has no figures."""

    run: Run
    recipe: Recipe
    seconds: float
    accuracy: float | None = None
    balanced_accuracy: float | None = None
    error: float | None = None
    profile: Profile = _NO_PROFILE
    macs: int = 0
    failure: str | None = None
    probes: tuple[Probe, ...] = ()

    @property
    def width(self) -> float:
        return self.run.width

    @property
    def resolution(self) -> int:
        return self.run.resolution

    @property
    def cut(self) -> str | None:
        return self.run.cut

    @property
    def variant(self) -> Variant:
        return self.run.variant

    @property
    def retried(self) -> bool:
        """Whether it took a lower rate or a smaller batch than was asked for."""
        return self.recipe != self.run.recipe

    @property
    def steps(self) -> int:
        return self.recipe.steps

    @property
    def mean_saturation(self) -> float | None:
        return self.profile.mean if self.profile.layers else None

    @property
    def layers(self) -> tuple[Layer, ...]:
        return self.profile.layers

    @property
    def tails(self) -> list[Tail]:
        return self.profile.tails

    def to_dict(self) -> dict[str, Any]:
        record = plain(self)
        del record["profile"]["layers"]
        size = self.run.axes() | {"steps": self.steps}
        return size | profile_figures(self.profile) | record

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> "Trial":
        profile = record.get("profile", {}) | {"layers": record.get("layers")}
        return typed(cls, record | {"profile": profile})


def profile_figures(profile: Profile) -> dict[str, Any]:
    """For JSON, with what the profile only computes."""
    return {
        "mean_saturation": profile.mean if isfinite(profile.mean) else None,
        "layers": [plain(layer) | {"saturation": layer.saturation} for layer in profile.layers],
        "tails": [plain(tail) for tail in profile.tails],
    }


def make_trainer(builder: Builder, images: Images, run: Run, device: torch.device) -> Trainer:
    """Call it, and use the trainer, inside `seeded`."""
    model = builder.for_training(run)
    mean, std = images.mean, images.std
    if builder.pretrained and len(mean) == 3:
        mean, std = builder.family.normalisation
    preprocess = images.preprocess(run.resolution, mean, std, builder.channels)
    return Trainer(model, Batches(images, preprocess, device), run.recipe, run.seed)


def run_trial(
    builder: Builder,
    images: Images,
    run: Run,
    device: torch.device,
    on_step: Callable[[float], None] = lambda share: None,
) -> Trial:
    """After a divergence it tries a lower rate, and after running out of memory a smaller batch."""
    start, recipe = time.perf_counter(), run.recipe
    for _ in range(1 + RETRIES):
        try:
            trial = _attempt(builder, images, replace(run, recipe=recipe), device, on_step)
            return replace(trial, run=run, seconds=round(time.perf_counter() - start, 2))
        except Diverged:
            failure, recipe = DIVERGED, replace(recipe, lr=recipe.lr / 4)
        except (RuntimeError, MemoryError) as error:
            if not out_of_memory(error):
                raise WidthtuneError(
                    f"{builder.family.name} fails in training at width {run.width:g} and "
                    f"{run.resolution} px: {first_line(error)}. Check that it trains on its own."
                ) from error
            failure, recipe = (
                OUT_OF_MEMORY,
                replace(recipe, batch_size=max(2, recipe.batch_size // 2)),
            )
    return Trial(run, run.recipe, round(time.perf_counter() - start, 2), failure=failure)


def _attempt(
    builder: Builder,
    images: Images,
    run: Run,
    device: torch.device,
    on_step: Callable[[float], None],
) -> Trial:
    with seeded(run.seed, device):
        trainer = make_trainer(builder, images, run, device)
        trainer.train(lambda: on_step(trainer.step / run.recipe.steps))
        return measure(trainer, run)


def measure(trainer: Trainer, run: Run) -> Trial:
    """The probes take their features from the passes that give the score and the profile."""
    model, images, ends = trainer.model, trainer.batches.images, dict[str | None, Call]()
    if run.probed:
        root = record_calls(model, next(trainer.labelled(images.train, 2))[0])
        calls = {call.name: call for call in root.walk()}
        if last := last_block(root):
            ends = {cut: calls[cut] if cut else last for cut in (*run.probed, None)}
    with pooled_outputs(model, ends) as val:
        scored = trainer.score()
    with pooled_outputs(model, ends) as train:
        profile = trainer.profile()
    if profile.diverged:
        raise Diverged
    known, truth = images.train.shuffled(PROFILE_IMAGES).labels, images.val.labels
    hits = {cut: classify(train[cut], known, val[cut]) == truth for cut in ends}
    probes = tuple(Probe(cut, score(hits[cut], truth).balanced_accuracy) for cut in ends)
    figures = scored.accuracy, scored.balanced_accuracy, scored.error
    return Trial(run, run.recipe, 0, *figures, profile, trainer.macs(), probes=probes)
