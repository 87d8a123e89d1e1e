"""One run from plain data to plain data, so that it can happen in any process."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import isfinite
from typing import Annotated, Any

import numpy as np
import torch

from widthtune.data.batches import Batches
from widthtune.data.images import Images
from widthtune.errors import WidthtuneError, first_line
from widthtune.models.builder import Builder
from widthtune.models.stages import Call, last_block, pooled_outputs, record_calls
from widthtune.models.variant import Variant
from widthtune.records import ONCE_BALANCED_ACCURACY, plain, typed
from widthtune.saturation.profile import Layer, Profile, Tail
from widthtune.shapes import Size
from widthtune.training.fine_tuning import (
    adopt_statistics,
    fit_classifier,
    fitting_sample,
    fix_first_layers,
)
from widthtune.training.hardware import seeded
from widthtune.training.loop import PROFILE_IMAGES, Diverged, Trainer
from widthtune.training.memory import out_of_memory
from widthtune.training.metrics import Score
from widthtune.training.probes import Probe, by_ridge, classify
from widthtune.training.recipe import Recipe
from widthtune.training.targets import Classes, Numbers

Guesses = dict[str | None, np.ndarray]  # for each cut, the answer for each validation image

RETRIES = 2
GLANCE_IMAGES = 256  # for a profile that is only shown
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
    accuracy: float | None = None  # the plain share that is right, for classes
    score: Annotated[float | None, ONCE_BALANCED_ACCURACY] = None  # by the target's metric
    error: float | None = None
    profile: Profile = _NO_PROFILE
    macs: int = 0
    failure: str | None = None
    probes: tuple[Probe, ...] = ()
    pruned: bool = False  # so far behind when it ended that it gets no longer run

    @property
    def model(self) -> str:
        return self.run.model

    @property
    def width(self) -> float:
        return self.run.width

    @property
    def resolution(self) -> Size:
        return self.run.resolution

    @property
    def side(self) -> float:
        return self.run.side

    @property
    def balanced_accuracy(self) -> float | None:
        return None if self.accuracy is None else self.score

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
        size = self.run.axes() | {"input": self.run.input, "steps": self.steps}
        record["balanced_accuracy"] = self.balanced_accuracy
        return size | profile_figures(self.profile) | record

    @classmethod
    def from_dict(cls, record: dict[str, Any], model: str = "") -> Trial:
        """`model` is for a record from when a search had only one, and so did not name it."""
        record = record | {"run": {"model": model} | record.get("run", {})}
        profile = record.get("profile", {}) | {"layers": record.get("layers")}
        return typed(cls, record | {"profile": profile})


def profile_figures(profile: Profile) -> dict[str, Any]:
    """For JSON, with what the profile only computes."""
    return {
        "mean_saturation": profile.mean if isfinite(profile.mean) else None,
        "layers": [plain(layer) | {"saturation": layer.saturation} for layer in profile.layers],
        "tails": [plain(tail) for tail in profile.tails],
    }


def untouched(builder: Builder, images: Images, run: Run, device: torch.device) -> Trainer:
    mean, std = builder.family.normalisation
    if not builder.pretrained or len(mean) != len(images.mean):
        mean, std = images.mean, images.std
    builder.learn_channels(run.resolution)
    preprocess = images.preprocess(run.resolution, mean, std, builder.channels)
    if builder.pretrained:
        preprocess = replace(preprocess, interpolation=builder.family.interpolation)
    batches = Batches(images, preprocess, device)
    model = builder.for_training(run, batches.plain(images.train.shuffled(), run.recipe.batch_size))
    trainer, units = Trainer(model, batches, run.recipe, run.seed), builder.family.units
    if units and len(units[0]) == len(trainer.target.names):
        trainer.target = Numbers(trainer.target.names, *units)
    return trainer


def make_trainer(builder: Builder, images: Images, run: Run, device: torch.device) -> Trainer:
    """Call it, and use the trainer, inside `seeded`."""
    trainer = untouched(builder, images, run, device)
    if builder.pretrained:
        fit_classifier(trainer)
        adopt_statistics(trainer)
        if builder.channels == 3 and not builder.narrows(run):  # otherwise they have been changed
            fix_first_layers(trainer.model, trainer.example())
    return trainer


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
                    f"{run.pixels}: {first_line(error)}. Check that it trains on its own."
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
    exact = builder.family.trained  # its score is held to that of the user's model in float32
    with seeded(run.seed, device):
        if not run.recipe.steps:
            trainer = untouched(builder, images, run, device)
            trainer.bfloat16 &= not (exact and run.resolution == builder.family.resolution)
            return _frozen(trainer, run)
        trainer = make_trainer(builder, images, run, device)
        trainer.train(lambda: on_step(trainer.step / run.recipe.steps))
        trainer.bfloat16 &= not exact
        return measure(trainer, run, GLANCE_IMAGES if builder.pretrained else PROFILE_IMAGES)


def _ends(trainer: Trainer, run: Run) -> dict[str | None, Call]:
    """Where the probes take their features."""
    if not run.probed:
        return {}
    root = record_calls(trainer.model, trainer.example())
    calls, last = {call.name: call for call in root.walk()}, last_block(root)
    return {cut: calls[cut] if cut else last for cut in (*run.probed, None)} if last else {}


def _trial(trainer: Trainer, run: Run, scored: Score, guesses: Guesses, profile: Profile) -> Trial:
    truth = trainer.batches.images.val.labels
    probes = (Probe(cut, trainer.target.score(guesses[cut], truth).value) for cut in guesses)
    figures = scored.accuracy, scored.value, scored.error
    return Trial(run, run.recipe, 0, *figures, profile, trainer.macs(), probes=tuple(probes))


def _frozen(trainer: Trainer, run: Run) -> Trial:
    """A run of no steps. One pass fits the classifier, and another like it at each cut."""
    model, images = trainer.model, trainer.batches.images
    ends: dict[str | None, Call] = {cut: call for cut, call in _ends(trainer, run).items() if cut}
    labels = fitting_sample(images).labels
    with pooled_outputs(model, ends) as train:
        fit_classifier(trainer)
    with pooled_outputs(model, ends) as val:
        scored = trainer.score()
    guesses = {cut: by_ridge(trainer.target, train[cut], labels, val[cut]) for cut in ends}
    return _trial(trainer, run, scored, guesses, _NO_PROFILE)


def measure(trainer: Trainer, run: Run, profiled: int = PROFILE_IMAGES) -> Trial:
    """The probes take their features from the passes that give the score and the profile."""
    model, ends = trainer.model, _ends(trainer, run)
    with pooled_outputs(model, ends) as val:
        scored = trainer.score()
    with pooled_outputs(model, ends) as train:
        profile = trainer.profile(profiled)
    if profile.diverged:
        raise Diverged
    known = trainer.batches.images.train.shuffled(profiled).labels
    # The forecast's constants were fitted to probes of classes that were made by `classify`.
    probe = classify if isinstance(trainer.target, Classes) else partial(by_ridge, trainer.target)
    guesses = {cut: probe(train[cut], known, val[cut]) for cut in ends}
    return _trial(trainer, run, scored, guesses, profile)
