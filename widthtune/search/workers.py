"""Where trials run: in this process, or on any executor. The trial code is the same."""

import multiprocessing
import os
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import cloudpickle
import numpy as np
import torch

from widthtune.data.images import Images
from widthtune.errors import WidthtuneError, first_line
from widthtune.models.builder import Builder
from widthtune.search.cluster import WORKER_GPU
from widthtune.training.hardware import best_kind, device_name, pick_device
from widthtune.training.objective import Objective
from widthtune.training.task import Job
from widthtune.training.trial import Run, Trial, run_trial

Tick = Callable[[float], None]
Runner = Callable[[Sequence[Run], Tick], Iterator[Trial]]
"""Yields the runs' trials in their order. Calls back now and then with the current one's share."""

_POLL_SECONDS = 0.5


def _trial(
    builder: Builder, on: Images | Objective, run: Run, device: torch.device, tick: Tick
) -> Trial:
    if isinstance(on, Objective):
        return on.run(builder, run, device, tick)
    return run_trial(builder, on, run, device, tick)


def in_process(jobs: Mapping[str, Job], on: Images | Objective) -> Runner:
    return lambda runs, tick: (
        _trial(jobs[run.model].builder, on, run, jobs[run.model].device, tick) for run in runs
    )


@dataclass(frozen=True)
class WorkerInputs:
    """All that a worker needs, so that it reads nothing from our disk."""

    models: dict[str, tuple[bytes, int]]  # each one's family, and the channels that it takes
    pretrained: bool
    classes: int | None
    on: Images | Objective
    device: str | None


def own_device(asked: str | torch.device | None, only_elsewhere: bool) -> str | None:
    """The device for this process, which need not have the one that only its workers use."""
    name = device_name(asked)
    return "cpu" if only_elsewhere and name else name


def worker_device(asked: str | None) -> torch.device:
    """Call it in the thread that runs the trial, before any other use of torch."""
    if multiprocessing.parent_process() and multiprocessing.get_start_method() == "fork":
        torch.set_num_threads(1)  # OpenMP would wait for ever for its threads, which are gone
        if asked != "cpu" and best_kind() != "cpu":
            raise WidthtuneError(
                "The executor forks its workers, which then can't use a GPU. Make it with "
                'mp_context=multiprocessing.get_context("spawn"), or use workers=N.'
            )
    if WORKER_GPU in os.environ and asked in (None, "cuda"):
        torch.cuda.set_device(int(os.environ[WORKER_GPU]))
    return pick_device(asked)


def work(inputs: WorkerInputs, run: Run) -> Trial:
    device = worker_device(inputs.device)
    family, channels = inputs.models[run.model]
    builder = Builder(pickle.loads(family), inputs.classes, channels, inputs.pretrained)
    return _trial(builder, inputs.on, run, device, lambda share: None)


def on_executor(
    executor: Any, jobs: Mapping[str, Job], on: Images | Objective, device: str | None
) -> Runner:
    """`executor` is a concurrent.futures.Executor or a Dask Client. Workers choose their device."""
    is_dask = hasattr(executor, "scatter")
    submit = (executor.get_executor(pure=False) if is_dask else executor).submit

    @cache
    def inputs() -> Any:
        loaded = replace(on, pixels=np.asarray(on.pixels)) if isinstance(on, Images) else on
        job = next(iter(jobs.values()))
        models = {n: (cloudpickle.dumps(j.family), j.builder.channels) for n, j in jobs.items()}
        packed = WorkerInputs(
            models, job.builder.pretrained, job.builder.num_classes, loaded, device
        )
        if not is_dask:
            return packed
        job.progress("Sending the images to the workers", 0, 0)
        executor.wait_for_workers(1)
        return executor.scatter([packed], broadcast=True, hash=False)[0]

    def runner(runs: Sequence[Run], tick: Tick) -> Iterator[Trial]:
        futures = [submit(work, inputs(), run) for run in runs]
        try:
            for future in futures:
                while not wait([future], _POLL_SECONDS).done:
                    tick(0)
                try:
                    trial = future.result()
                except Exception as error:
                    if isinstance(error, WidthtuneError) or isinstance(on, Objective):
                        raise  # the user's own, with its traceback
                    raise WidthtuneError(
                        f"A worker failed: {first_line(error)}. Check that every worker has this "
                        "widthtune and enough memory; the same command resumes."
                    ) from error
                yield trial
        finally:
            for future in futures:
                future.cancel()

    return runner
