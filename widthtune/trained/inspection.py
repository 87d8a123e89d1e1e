"""`inspect`: one model's profile, and what it means."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from widthtune import checks
from widthtune.data.opening import local_path
from widthtune.data.summary import Summary
from widthtune.errors import WidthtuneError
from widthtune.files import user_path
from widthtune.models.catalogue import ModelLike
from widthtune.models.checkpoints import read_checkpoint
from widthtune.models.receptive_field import ReceptiveField
from widthtune.models.variant import Variant
from widthtune.progress import Progress, silent
from widthtune.quantities import one_number
from widthtune.records import FORMAT, plain
from widthtune.saturation.probes import probe_accuracies
from widthtune.saturation.profile import Profile
from widthtune.saturation.relevance import Relevance, relevant_eigenspace
from widthtune.scores import METRICS
from widthtune.settings import (
    INSPECT,
    UNSETTLED,
    Augmentation,
    Fit,
    ReadOptions,
    Setup,
    Start,
    takes,
)
from widthtune.shapes import Size
from widthtune.trained.diagnosis import State, Verdict, band_for, diagnose
from widthtune.trained.feeding import Classes, Feeding
from widthtune.trained.loading import Given, Subject, from_folder, from_weights, to_train_briefly
from widthtune.trained.misfeeding import misfeeding
from widthtune.trained.next_step import NextStep, next_step
from widthtune.training import saved
from widthtune.training.hardware import seeded
from widthtune.training.loop import PROFILE_IMAGES, Diverged, Trainer
from widthtune.training.memory import enough_memory
from widthtune.training.metrics import Score
from widthtune.training.task import Job
from widthtune.training.trial import profile_figures


@dataclass(frozen=True)
class Inspection(Variant):
    state: State
    accuracy: float | None  # None for tags or numbers, or if it can't be scored
    profile: Profile
    receptive_fields: dict[str, ReceptiveField]
    verdict: Verdict
    diagnosis: tuple[str, ...]
    band: tuple[float, float] | None  # None where it does not apply
    relevance: Relevance | None
    probes: dict[str, float]
    data: Summary
    fit: Fit
    feeding: Feeding | None  # None after a short run
    misfed: bool
    notes: tuple[str, ...]
    next_step: NextStep | None = None
    score: float | None = None  # by the metric of the data's target

    def to_dict(self) -> dict[str, Any]:
        record = plain(self) | {"input": self.input, "metric": METRICS[self.data.target].name}
        return {"format": FORMAT, **profile_figures(self.profile), **record}

    def __str__(self) -> str:
        from widthtune.report.inspection import inspection_report
        from widthtune.report.text import as_text

        return as_text(inspection_report(self))


@takes(*INSPECT)
def inspect(
    model: ModelLike,
    data: Any,
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    width: float | str | None = None,
    resolution: Size | str | None = None,
    mean: float | Sequence[float] | str | None = None,
    std: float | Sequence[float] | str | None = None,
    classes: Classes | None = None,
    project: bool = False,
    probes: bool = False,
    steps: int | None = None,
    progress: Progress = silent,
    **keywords: Any,
) -> Inspection:
    """Look at one model: from a `checkpoint`, `pretrained`, or else after a short run.

    An nn.Module with `pretrained=True` is looked at as it is. `mean`, `std` and `classes` say how
    weights from elsewhere were trained.
    """
    setup, options = Setup.among(keywords), ReadOptions.among(keywords)
    if checkpoint and setup.pretrained:
        raise WidthtuneError("Give --checkpoint or --pretrained, not both.")
    seed, steps = setup.seed, None if steps is None else checks.steps("steps", steps)
    scale = None if width is None else one_number("width", width, "0.5")
    size = None if resolution is None else checks.resolution(resolution)
    given = Given(scale, size, mean, std, classes)
    path = user_path(checkpoint) if checkpoint else None
    card = saved.card_of(path) if path else None
    weights = read_checkpoint(path) if path and not card else None
    if card and str(local_path(data)) == card.task.data:  # read it as `train` did
        setup = replace(setup, val=card.task.val) if setup.val is None else setup
        options = card.task.options if options == UNSETTLED else options
    job = Job(model, data, setup, options, Augmentation.among(keywords), progress)
    if job.source.target != "class" and (project or probes):
        flag = "--project" if project else "--probes"
        raise WidthtuneError(f"Leave out {flag}, which needs one class for each image.")
    remedy = "Choose a --device with more, or a smaller --width or --resolution"
    with seeded(seed, job.device), enough_memory(job.family.name, remedy):
        if card:
            subject = from_folder(job, given, card, model)
        elif weights or setup.pretrained:
            subject = from_weights(job, given, weights)
        else:
            subject = to_train_briefly(job, given, steps, seed)
        found = _measure(job.family.name, subject, project, probes, progress)
    start = Start(path and str(path), mean, std)
    step = (
        None
        if found.misfed
        else next_step(
            found.variant, found.profile, found.state, found.verdict, replace(job.task, start=start)
        )
    )
    return replace(found, next_step=step)


def _measure(
    name: str, subject: Subject, project: bool, probes: bool, progress: Progress
) -> Inspection:
    trainer, feeding, variant = subject.trainer, subject.feeding, subject.variant
    # Probes fit a classifier of their own, but they too need images that the weights never saw.
    if subject.unscored and (project or (probes and not subject.foreign)):
        flag = "--project" if project else "--probes"
        raise WidthtuneError(f"Leave out {flag}, which compares accuracies. {subject.unscored}")
    score, profile, misfed = _score(subject, progress), trainer.profile(), None
    if score and feeding and subject.foreign and not profile.diverged:
        progress("Checking how it is fed", 0, 0)
        misfed = misfeeding(trainer, feeding)
    images = trainer.batches.images
    verdict, diagnosis = diagnose(
        profile,
        subject.fields,
        variant.resolution,
        subject.state,
        score,
        trainer.target.guessing(images.val.labels),
        subject.full_convolutions,
    )
    if misfed:  # its tails may be of the same making
        verdict, diagnosis = "unknown", (misfed,)
    return Inspection(
        **replace(variant, model=name).axes(),
        state=subject.state,
        accuracy=score.accuracy if score else None,
        profile=profile,
        receptive_fields=subject.fields,
        verdict=verdict,
        diagnosis=(subject.unscored, *diagnosis) if subject.unscored else diagnosis,
        band=None if verdict == "unknown" else band_for(subject.state == "short run"),
        relevance=_relevance(trainer, progress) if project and not profile.diverged else None,
        probes=_probes(trainer, progress) if probes and not profile.diverged else {},
        data=images.summary,
        fit=images.fit,
        feeding=feeding,
        misfed=bool(misfed),
        notes=subject.notes,
        score=score.value if score else None,
    )


def _score(subject: Subject, progress: Progress) -> Score | None:
    trainer = subject.trainer
    try:
        if subject.state == "short run":
            trainer.train(lambda: progress("Training briefly", trainer.step, trainer.recipe.steps))
        progress("Measuring", 0, 0)
        return None if subject.unscored else trainer.score()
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
