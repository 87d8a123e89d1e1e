"""`recommend`: check the request, run or resume the search, and save what it finds."""

from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import asdict, replace
from math import inf
from time import monotonic
from typing import Any

from widthtune.errors import WidthtuneError
from widthtune.models.catalogue import ModelLike
from widthtune.progress import Progress, silent
from widthtune.records import check_claim, claim
from widthtune.search.cluster import dask_client
from widthtune.search.place import FOLLOWS, Place, find_place
from widthtune.search.result import RESULT, Recommendation
from widthtune.search.sampler import PlanSampler
from widthtune.search.search import Search
from widthtune.search.study import History
from widthtune.search.summing_up import sum_up, verified, with_verification_of
from widthtune.search.unscored import without_scores
from widthtune.search.workers import in_process, on_executor, own_device
from widthtune.settings import (
    RECOMMEND,
    Augmentation,
    Offer,
    ReadOptions,
    Running,
    Saving,
    Schedule,
    Setup,
    takes,
)
from widthtune.training.hardware import device_name
from widthtune.training.recipe import training_length
from widthtune.training.task import Job
from widthtune.training.trial import Trial


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a search. `result` is what was known by then."""

    def __init__(self, result: Recommendation) -> None:
        self.result = result


@takes(*RECOMMEND)
def recommend(
    model: ModelLike,
    data: Any,
    *,
    executor: Executor | None = None,
    on_trial: Callable[[Trial], None] | None = None,
    progress: Progress = silent,
    **keywords: Any,
) -> Recommendation:
    """Advise on a width, a resolution and a cut. The keywords are the command's flags.

    Times are seconds, or text with a unit. `epochs`, `optimizer`, `lr` and `batch_size` set the
    full recipe that the advice is for. The same call again resumes the search.
    """
    start, offer, running = monotonic(), Offer.among(keywords), Running.among(keywords)
    setup, schedule = Setup.among(keywords), Schedule.among(keywords)
    deadline = start + (running.time or inf)
    if sum(place is not None for place in (running.workers, running.scheduler, executor)) > 1:
        raise WidthtuneError("Give only one of workers, scheduler and executor.")
    remote = bool(running.scheduler or executor) and not (running.verify or offer.max_latency)
    here = replace(setup, device=own_device(setup.device, remote))
    options, augmentation = ReadOptions.among(keywords), Augmentation.among(keywords)
    job = Job(model, data, here, options, augmentation, progress)
    place = find_place(job, offer, setup, running, job.check_out(Saving.among(keywords).out))
    folder, candidates, summary = place.folder, place.candidates, place.images.summary

    earlier = _earlier(place)
    if earlier:
        typed = {key: keywords[key] for key in asdict(schedule) if keywords.get(key) is not None}
        schedule = replace(earlier.schedule, **typed)
    candidates.costs.load(folder, place.name)
    training = training_length(schedule, summary.train, setup.pretrained)
    # Sizing leaves at least half of the time for trials.
    space = candidates.space(len(summary.classes), training, (monotonic() + deadline) / 2, progress)
    with claim(folder, place.key, without_scores, FOLLOWS), ExitStack() as stack:
        candidates.costs.save(folder, place.name)
        sampler = PlanSampler(space, sweep=running.sweep)
        history = History(folder, place.name, running.storage, sampler)
        search = Search(
            history, candidates.costs, place.recipe, setup.seed, deadline, progress, on_trial
        )
        if (
            earlier
            and earlier.finished
            and (earlier.schedule, earlier.trials) == (schedule, tuple(history.trials()))
        ):
            result = replace(earlier, task=job.task)
        else:
            if running.workers or running.scheduler:
                executor = stack.enter_context(dask_client(running.workers, running.scheduler))
            runner = (
                on_executor(executor, job, place.images, device_name(setup.device))
                if executor
                else in_process(job, place.images)
            )
            try:
                finished = search.run(runner)
            except KeyboardInterrupt:
                if history.trials():
                    known = sum_up(job, search, candidates, summary, schedule, False)
                    raise Interrupted(known.holding(model)) from None
                raise
            result = sum_up(job, search, candidates, summary, schedule, finished)
            result = with_verification_of(earlier, result)
            candidates.costs.save(folder, place.name)
        result.save(folder / RESULT)
        if running.verify:
            result = verified(result, job)
            result.save(folder / RESULT)
    return result.holding(model)


def _earlier(place: Place) -> Recommendation | None:
    """What the same search has found before. A folder that another holds is refused."""
    same = check_claim(place.folder, place.key, without_scores, FOLLOWS)
    return Recommendation.load(place.folder) if same and (place.folder / RESULT).exists() else None
