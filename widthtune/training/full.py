"""Train one size in full, resumably, and save it."""

import io
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from widthtune import checks
from widthtune.data.images import Images
from widthtune.errors import WidthtuneError, first_line
from widthtune.files import replace_file
from widthtune.models.catalogue import ModelLike
from widthtune.models.cost import count_params
from widthtune.models.scaling import check_width
from widthtune.models.variant import Variant
from widthtune.progress import Progress, silent
from widthtune.quantities import one_number
from widthtune.records import SETTINGS, claim, folder_name, plain, read_json, typed
from widthtune.settings import (
    TRAIN,
    UNSETTLED,
    Saving,
    Schedule,
    Setup,
    takes,
)
from widthtune.shapes import Size, size_text
from widthtune.training.curve import Curve
from widthtune.training.hardware import random_state, seeded, set_random_state
from widthtune.training.held_out import HeldOut
from widthtune.training.loop import Diverged, Trainer
from widthtune.training.memory import out_of_memory
from widthtune.training.recipe import Recipe, batch_size, full_steps, narrowed_rate, peak_rate
from widthtune.training.saved import CARD, Trained, read_card, save
from widthtune.training.start import open_job
from widthtune.training.task import Job
from widthtune.training.trial import Run, make_trainer

CHECKPOINT, CHECKPOINT_SECONDS = "checkpoint.pt", 20
OLD_HOLD_OUT = (
    "An earlier release began this run, and its hold-out is kept. That one ignored groups and near "
    "copies, so it may flatter. With another --out, the run starts anew on today's."
)


@takes(*TRAIN)
def train(
    model: ModelLike | None = None,
    data: Any = None,
    width: float | str | None = None,
    resolution: Size | str | None = None,
    *,
    cut: str | None = None,
    under: Path | None = None,
    progress: Progress = silent,
    **keywords: Any,
) -> Trained:
    """Train one size and save it for `load`. The same call again resumes it.

    The size defaults to the model's own in the images' shape, or to that of the `checkpoint`.
    Without `out`, the folder is named after the settings, and made `under` another if given.
    """
    scale = None if width is None else one_number("width", width, "0.5")
    check_width(1 if scale is None else scale)
    schedule, setup = Schedule.among(keywords), Setup.among(keywords)
    job = open_job(model, data, setup, keywords, progress)
    own = job.family
    size = job.default_resolution() if resolution is None else checks.resolution(resolution)
    variant = Variant(float(scale or own.width), size, cut=checks.cut_name(cut) or own.cut)
    out = job.check_out(Saving.among(keywords).out)
    return train_size(job, variant, schedule, setup.seed, out, under)


def train_size(
    job: Job,
    variant: Variant,
    schedule: Schedule,
    seed: int,
    out: Path | None,
    under: Path | None,
) -> Trained:
    task, augmentation = job.task, job.task.augmentation
    model = job.builder.sample(variant)  # a size that can't be built is refused first
    rated = job.weights_or_sample(variant) if task.fine_tunes else model
    rate = peak_rate(rated, task.fine_tunes, True, schedule.optimizer)
    if task.fine_tunes:
        rate = narrowed_rate(rate, variant.width, job.family.width)
    digest = job.model_digest(rated, task.fine_tunes)
    del model, rated

    def plan(format_1: bool) -> tuple[Images, Run]:
        images = job.decode(variant.resolution, format_1=format_1)
        recipe = Recipe(
            full_steps(schedule, len(images.train.rows), task.fine_tunes),
            schedule.lr or rate,
            schedule.optimizer,
            batch_size(schedule, task.fine_tunes),
            augmentation.shift,
            bool(augmentation.flip),
        )
        return images, Run(**variant.axes(), recipe=recipe, seed=seed)

    def place(settings: dict[str, Any]) -> Path:
        size = f"w{variant.width:g}", f"{size_text(variant.resolution)}px"
        name = folder_name(settings, task.model_name, job.source.name, *size)
        return out or (under / name if under else job.default_out(name))

    for folder, settings in _of_format_1(job, [out] if out else place({}).parent.glob("*")):
        if (settings.get("model"), settings.get("resolution")) == (digest, variant.resolution):
            images, run = plan(format_1=True)
            if (settings["data"], typed(Run, settings | {"model": run.model})) == (
                images.digest,
                run,
            ):
                trained = _finish(job, images, run, folder, settings, format_1=True)
                return replace(trained, warnings=() if job.source.val else (OLD_HOLD_OUT,))
    images, run = plan(format_1=False)
    settings = plain(run) | {"model": digest, "data": images.digest}
    return _finish(job, images, run, place(settings), settings)


def _of_format_1(job: Job, folders: Iterable[Path]) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Runs that an earlier release began. It split the data otherwise, and took no options."""
    for folder in folders if job.task.options == UNSETTLED else ():
        try:
            settings = read_json(folder / SETTINGS)
        except WidthtuneError:
            continue
        if settings.pop("format") == 1:
            yield folder, settings


def _finish(
    job: Job,
    images: Images,
    run: Run,
    folder: Path,
    settings: dict[str, Any],
    format_1: bool = False,
) -> Trained:
    with claim(folder, settings):
        if not (folder / CARD).exists():
            with seeded(run.seed, job.device):
                try:
                    _train(job, images, run, folder, HeldOut.of(job.source, images, format_1))
                except (RuntimeError, MemoryError) as error:
                    raise _explained(job, error, (folder / CHECKPOINT).exists()) from error
        (folder / CHECKPOINT).unlink(missing_ok=True)
        return replace(read_card(folder), data=images.summary)


def _explained(job: Job, error: BaseException, begun: bool) -> WidthtuneError:
    remedy = "Check that it trains on its own"
    if out_of_memory(error):
        resume = ", with another --out; or free some memory, and the same command resumes"
        remedy = "Lower --batch-size" + resume * begun
    return WidthtuneError(f"{job.family.name} fails: {first_line(error)}. {remedy}.")


def _train(job: Job, images: Images, run: Run, folder: Path, held: HeldOut) -> None:
    trainer = make_trainer(job.builder, images, run, job.device)
    curve = Curve(trainer)
    start = time.monotonic() - _restore(trainer, curve, folder / CHECKPOINT)
    saved_at, label = time.monotonic(), f"Training {run.label}"

    def after_step() -> None:
        nonlocal saved_at
        curve.after_step()
        if time.monotonic() - saved_at > CHECKPOINT_SECONDS:
            _checkpoint(trainer, curve, time.monotonic() - start, folder / CHECKPOINT)
            saved_at = time.monotonic()
        job.progress(f"{label}: {curve.status()}", trainer.step, run.recipe.steps)

    try:
        trainer.train(after_step)
        profile, macs = trainer.profile(), trainer.macs()
        trainer.bfloat16 = False  # the score is that of the model as it is saved and used
        scored = trainer.score()
        curve.add(scored.value)
    except Diverged:
        (folder / CHECKPOINT).unlink(missing_ok=True)  # it leads nowhere else
        raise WidthtuneError(
            f"Training diverged by step {trainer.step} at a rate of {run.recipe.lr:g}. Lower --lr."
        ) from None
    model = trainer.model.cpu()
    trained = Trained(
        run.width,
        run.resolution,
        job.task,
        count_params(model),
        macs,
        scored.accuracy,
        scored.value,
        run.recipe,
        round(curve.epochs, 1),
        round(time.monotonic() - start, 1),
        images.summary.classes,
        trainer.batches.preprocess,
        profile,
        folder,
        images.summary,
        curve=tuple(curve.points),
        class_scores=scored.each,
        mean_errors=scored.mean_errors,
        target=trainer.target,
        cut=run.cut,
        model=job.task.model_name,
    )
    seen = images.fingerprints[images.train.rows]
    save(trained, model, seen if job.trained_on is None else np.append(seen, job.trained_on), held)


def _checkpoint(trainer: Trainer, curve: Curve, seconds: float, path: Path) -> None:
    state = {
        "model": trainer.model.state_dict(),
        "optimizer": trainer.optimizer.state_dict(),
        "step": trainer.step,
        "seconds": seconds,
        "curve": curve.state_dict(),
        "random": {trainer.device.type: random_state(trainer.device)},
    }
    torch.save(state, buffer := io.BytesIO())
    replace_file(path, buffer.getvalue())


def _restore(trainer: Trainer, curve: Curve, path: Path) -> float:
    """Returns the seconds spent before."""
    if not path.exists():
        return 0.0
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise WidthtuneError(f"{path} is damaged. Remove it to train from the start.") from error
    trainer.model.load_state_dict(state["model"])
    trainer.optimizer.load_state_dict(state["optimizer"])
    trainer.step = state["step"]
    if "curve" in state:  # earlier releases kept none
        curve.load_state_dict(state["curve"])
    if trainer.device.type in state["random"]:
        set_random_state(trainer.device, state["random"][trainer.device.type])
    return state["seconds"]
