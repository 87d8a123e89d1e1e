"""`inspect`: one model's profile, and what it means."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from widthtune.data.batches import Batches
from widthtune.data.pictures import Fit
from widthtune.data.source import ReadOptions
from widthtune.errors import WidthtuneError
from widthtune.models.catalogue import ModelLike
from widthtune.models.checkpoints import load_weights, read_checkpoint
from widthtune.models.receptive_field import ReceptiveField, receptive_fields
from widthtune.models.variant import Variant
from widthtune.progress import Progress, silent
from widthtune.quantities import one_number
from widthtune.records import FORMAT, plain
from widthtune.saturation.probes import probe_accuracies
from widthtune.saturation.profile import Profile
from widthtune.saturation.relevance import Relevance, relevant_eigenspace
from widthtune.trained.diagnosis import State, Verdict, diagnose
from widthtune.training import saved
from widthtune.training.hardware import seeded
from widthtune.training.loop import PROFILE_IMAGES, Diverged, Score, Trainer
from widthtune.training.recipe import (
    SHIFT,
    check_seed,
    check_steps,
    classic,
    sample_sizes,
    short_recipe,
)
from widthtune.training.task import Augmentation, Job
from widthtune.training.trial import Run, make_trainer, profile_figures


@dataclass(frozen=True)
class Inspection:
    model: str
    width: float
    resolution: int
    state: State
    accuracy: float | None  # None for pretrained weights, whose classes are not the data's
    profile: Profile
    receptive_fields: dict[str, ReceptiveField]
    verdict: Verdict
    diagnosis: tuple[str, ...]
    relevance: Relevance | None
    probes: dict[str, float]

    def to_dict(self) -> dict[str, Any]:
        record = plain(self)
        return {"format": FORMAT, **profile_figures(self.profile), **record}

    def __str__(self) -> str:
        from widthtune.report.inspection import inspection_report
        from widthtune.report.text import as_text

        return as_text(inspection_report(self))


def inspect(
    model: ModelLike,
    data: Any,
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    pretrained: bool = False,
    width: float | str | None = None,
    resolution: int | None = None,
    project: bool = False,
    probes: bool = False,
    steps: int | None = None,
    val: Any = None,
    label: str | None = None,
    group: str | None = None,
    encoding: str | None = None,
    target: str | None = None,
    fit: Fit = "crop",
    flip: bool = True,
    seed: int = 0,
    device: str | torch.device | None = None,
    progress: Progress = silent,
) -> Inspection:
    """Look at one model: from a `checkpoint`, `pretrained`, or else after a short run.

    An nn.Module with `pretrained=True` is looked at as it is.
    """
    if checkpoint and pretrained:
        raise WidthtuneError("Give --checkpoint or --pretrained, not both.")
    seed, steps = check_seed(seed), check_steps(steps)
    path = Path(checkpoint).expanduser() if checkpoint else None
    # What `train` saved says its own size and preprocessing.
    folder = saved.find(path.parent if path.name == saved.WEIGHTS else path) if path else None
    card = saved.read_card(folder) if folder else None
    weights = read_checkpoint(path) if path and not card else None
    fit = card.preprocess.fit if card else fit
    options = ReadOptions(label, group, encoding, target)
    job = Job(model, data, val, options, pretrained, Augmentation(fit, flip), device, progress)
    size = (card.width, card.resolution) if card else (1.0, job.family.resolution)
    scale = size[0] if width is None else one_number("width", width, "0.5")
    side = size[1] if resolution is None else resolution
    if card and (scale, side) != size:
        raise WidthtuneError(f"{path} has width {size[0]:g} and {size[1]} px. Leave the size out.")
    sample = job.builder.sample(Variant(scale, side, cut=card.cut if card else None))
    scored = not pretrained or isinstance(model, torch.nn.Module)
    if project and not scored:
        raise WidthtuneError(
            "--project compares accuracies, and pretrained weights know other classes. Run "
            "`widthtune train --pretrained` first, and inspect its folder with --checkpoint."
        )
    recipe = short_recipe(sample, False, steps, SHIFT, flip)
    images = job.decode(side, sample_sizes(recipe))
    state: State = "trained" if path else "pretrained" if pretrained else "short run"
    with seeded(seed, job.device):
        if card:
            if card.classes != images.summary.classes:
                raise WidthtuneError(f"{path} was trained on other classes. Give its own --data.")
            network = saved.load(card.directory, model).model
            trainer = Trainer(network, Batches(images, card.preprocess, job.device), recipe, seed)
        else:
            run = Run(scale, side, recipe, seed)
            trainer = make_trainer(job.builder, images, run, job.device, state != "short run")
            if path and weights is not None:
                load_weights(trainer.model, weights)
        score = _score(trainer, state, scored, progress)
        profile = trainer.profile()
        relevance = _relevance(trainer, progress) if project and not profile.diverged else None
        accuracies = _probes(trainer, progress) if probes and not profile.diverged else {}
    fields = receptive_fields(sample, job.builder.example(side))
    classes = len(images.summary.classes)
    verdict, diagnosis = diagnose(profile, fields, side, state, score, classes, classic(sample))
    accuracy = score.accuracy if score else None
    return Inspection(
        job.family.name,
        scale,
        side,
        state,
        accuracy,
        profile,
        fields,
        verdict,
        diagnosis,
        relevance,
        accuracies,
    )


def _score(trainer: Trainer, state: State, scored: bool, progress: Progress) -> Score | None:
    try:
        if state == "short run":
            trainer.train(lambda: progress("Training briefly", trainer.step, trainer.recipe.steps))
        progress("Measuring", 0, 0)
        return trainer.score() if scored else None
    except Diverged:
        return None


def _relevance(trainer: Trainer, progress: Progress) -> Relevance:
    progress("Projecting", 0, 0)
    images = trainer.batches.images
    train = trainer.labelled(images.train, PROFILE_IMAGES)
    return relevant_eigenspace(trainer.model, train, trainer.labelled(images.val))


def _probes(trainer: Trainer, progress: Progress) -> dict[str, float]:
    progress("Fitting probes", 0, 0)
    images = trainer.batches.images
    return probe_accuracies(trainer.model, *map(trainer.labelled, (images.train, images.val)))
