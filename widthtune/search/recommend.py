"""`recommend`: check the request, set the search up, and save what it finds."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from contextlib import ExitStack
from math import inf
from numbers import Real
from time import monotonic
from typing import Any

import torch

from widthtune.data.pictures import Fit
from widthtune.data.source import ReadOptions
from widthtune.errors import WidthtuneError
from widthtune.forecast.space import Budget, Space
from widthtune.models.builder import check_resolution
from widthtune.models.catalogue import ModelLike
from widthtune.models.receptive_field import receptive_fields
from widthtune.models.scaling import check_width
from widthtune.models.variant import Variant
from widthtune.progress import Progress, silent
from widthtune.quantities import COUNTS, SECONDS, numbers, quantity, whole
from widthtune.records import claim, folder_name, plain
from widthtune.search.candidates import BUDGET_WIDTHS, WIDTHS, Candidates, default_resolutions
from widthtune.search.cluster import dask_client
from widthtune.search.result import RESULT, Recommendation
from widthtune.search.search import Search
from widthtune.search.study import History
from widthtune.search.summing_up import sum_up, verified, with_earlier_verification
from widthtune.search.unscored import without_scores
from widthtune.search.workers import in_process, on_executor, own_device
from widthtune.training.full import Schedule
from widthtune.training.hardware import device_name
from widthtune.training.recipe import (
    BATCH_SIZE,
    SHIFT,
    Optimizer,
    check_seed,
    check_steps,
    classic,
    sample_sizes,
    short_recipe,
)
from widthtune.training.task import Augmentation, Job
from widthtune.training.trial import Trial

MOST_CANDIDATES = 32


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a search. `result` is what was known by then."""

    def __init__(self, result: Recommendation) -> None:
        self.result = result


def recommend(
    model: ModelLike,
    data: Any,
    *,
    widths: Iterable[float] | str | None = None,
    resolutions: Iterable[int] | str | None = None,
    max_params: float | str | None = None,
    max_macs: float | str | None = None,
    max_latency: float | str | None = None,
    latency_batch: int = 1,
    tolerance: float = 1.0,
    time: float | str | None = None,
    steps: int | None = None,
    pretrained: bool = False,
    val: Any = None,
    label: str | None = None,
    group: str | None = None,
    encoding: str | None = None,
    target: str | None = None,
    fit: Fit = "crop",
    flip: bool = True,
    shift: float = SHIFT,
    verify: bool = False,
    epochs: int | None = None,
    optimizer: Optimizer = "adamw",
    lr: float | None = None,
    batch_size: int = BATCH_SIZE,
    seed: int = 0,
    device: str | torch.device | None = None,
    out: str | os.PathLike[str] | None = None,
    storage: str | None = None,
    sweep: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    on_trial: Callable[[Trial], None] | None = None,
    progress: Progress = silent,
) -> Recommendation:
    """Advise on a width and a resolution. The keywords are the command's flags.

    Times are seconds, or text with a unit. `epochs`, `optimizer`, `lr` and `batch_size` set the
    full recipe, for `verify` and `widthtune train DIR`. The same call again resumes the search.
    """
    deadline = monotonic() + (quantity("time", time, SECONDS, "90s or 10m") or inf)
    budget = Budget(
        quantity("max_params", max_params, COUNTS, "3M"),
        quantity("max_macs", max_macs, COUNTS, "200M"),
        quantity("max_latency", max_latency, SECONDS, "5ms"),
        whole("latency_batch", latency_batch, 1, 4096),
    )
    if not isinstance(tolerance, Real) or not 0 <= tolerance <= 100:
        raise WidthtuneError(
            f"tolerance is in points of accuracy, from 0 to 100, not {tolerance!r}."
        )
    seed, steps = check_seed(seed), check_steps(steps)
    schedule = Schedule(epochs, optimizer, lr, batch_size)
    offered_widths, asked = _widths(widths, budget, pretrained), _resolutions(resolutions)

    if sum(place is not None for place in (workers, scheduler, executor)) > 1:
        raise WidthtuneError("Give only one of workers, scheduler and executor.")
    workers = workers if workers is None else whole("workers", workers, 1, 256)

    options = ReadOptions(label, group, encoding, target)
    asked_device = device_name(device)
    here = own_device(device, bool(scheduler or executor) and not (verify or budget.latency))
    job = Job(model, data, val, options, pretrained, Augmentation(fit, flip, shift), here, progress)
    folder, candidates = job.check_out(out), Candidates(job, budget)
    offered = asked or default_resolutions(job.family.resolution)
    sizes = candidates.sizes(offered_widths, offered, asked=bool(asked))
    smallest = job.builder.sample(Variant(*min(sizes)))
    recipe = short_recipe(smallest, pretrained, steps, shift, flip)
    images = job.decode(max(size.resolution for size in sizes), sample_sizes(recipe))
    space = Space(
        tuple(sizes),
        lambda size: candidates.cost(size).macs,
        len(images.summary.classes),
        job.side,
        receptive_fields(smallest, job.builder.example(min(sizes).resolution)),
        float(tolerance),
        bool(budget),
        pretrained,
        classic(smallest),
    )
    settings = {
        "model": job.model_digest(smallest),
        "data": images.digest,
        "widths": offered_widths,
        "resolutions": offered,
        "budget": plain(budget),
        "tolerance": space.tolerance,
        "recipe": plain(recipe),
        "sweep": bool(sweep),
        "seed": seed,
        "device": torch.device(asked_device or job.device).type,
    }
    name = folder_name(settings, job.task.model_name, job.source.name)
    folder = folder or job.default_out(name)
    with claim(folder, settings, without_scores), ExitStack() as stack:
        if workers or scheduler:
            executor = stack.enter_context(dask_client(workers, scheduler))
        runner = (
            on_executor(executor, job, images, asked_device)
            if executor
            else in_process(job, images)
        )
        history = History(folder, name, storage)
        search = Search(job, images, space, history, recipe, seed, deadline, on_trial)
        try:
            finished = search.run(runner, sweep)
        except KeyboardInterrupt:
            if history.trials():
                raise Interrupted(sum_up(search, candidates, schedule, False)) from None
            raise
        result = with_earlier_verification(sum_up(search, candidates, schedule, finished))
        result.save(folder / RESULT)
        if verify:
            result = verified(result, search)
            result.save(folder / RESULT)
    return result.holding(model)


def _widths(widths: Any, budget: Budget, pretrained: bool) -> list[float]:
    default = (1.0,) if pretrained else BUDGET_WIDTHS if budget else WIDTHS
    offered = _few("widths", numbers("widths", default if widths is None else widths, "0.25,0.5,1"))
    for width in offered:
        check_width(width)
    if pretrained and offered != [1]:
        raise WidthtuneError(
            "Pretrained weights exist only at width 1. Drop --widths or --pretrained."
        )
    return offered


def _resolutions(resolutions: Any) -> list[int]:
    if resolutions is None:
        return []
    given = _few("resolutions", numbers("resolutions", resolutions, "64,128"))
    offered: list[Any] = [int(side) if side.is_integer() else side for side in given]
    for side in offered:
        check_resolution(side)
    return offered


def _few(name: str, values: list[float]) -> list[float]:
    if len(values) > MOST_CANDIDATES:
        raise WidthtuneError(f"Give at most {MOST_CANDIDATES} {name}, not {len(values)}.")
    return values
