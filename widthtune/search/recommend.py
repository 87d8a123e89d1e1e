"""`recommend`: check the request, run or resume the search, and save what it finds."""

from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import asdict, replace
from math import inf
from time import monotonic
from typing import Any

from widthtune.errors import WidthtuneError
from widthtune.progress import Progress, silent
from widthtune.records import check_claim, claim
from widthtune.search.cluster import dask_client
from widthtune.search.costs import load_costs, save_costs
from widthtune.search.lineup import Lineup, Models, listed
from widthtune.search.place import FOLLOWS, Place, find_place, keep_squares
from widthtune.search.result import RESULT, Recommendation
from widthtune.search.sampler import PlanSampler
from widthtune.search.search import Search
from widthtune.search.study import History, distributions
from widthtune.search.summing_up import sum_up, verified, with_verification_of
from widthtune.search.timers import timer_for
from widthtune.search.unscored import without_scores
from widthtune.search.workers import in_process, on_executor, own_device
from widthtune.settings import (
    RECOMMEND,
    Offer,
    Running,
    Saving,
    Schedule,
    Setup,
    takes,
)
from widthtune.training.hardware import device_name
from widthtune.training.recipe import training_length
from widthtune.training.start import open_job
from widthtune.training.targets import target_for
from widthtune.training.trial import Trial


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a search. `result` is what was known by then."""

    def __init__(self, result: Recommendation) -> None:
        self.result = result


@takes(*RECOMMEND)
def recommend(
    model: Models = None,
    data: Any = None,
    *,
    executor: Executor | None = None,
    on_trial: Callable[[Trial], None] | None = None,
    progress: Progress = silent,
    **keywords: Any,
) -> Recommendation:
    """Advise on a model, a width, a resolution and a cut. The keywords are the command's flags.

    `model` is one or a list, and with `pretrained=True` may be left out. With a `checkpoint` that
    `train` wrote, so may the data.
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
    models = listed(model, setup.pretrained, keywords.get("checkpoint"))
    job = open_job(models[0], data, here, keywords, progress)
    keep_squares(job, out := job.check_out(Saving.among(keywords).out))
    lineup = Lineup(models, job, offer, timer_for(offer, job.device), schedule.batch_size)
    place = find_place(lineup, setup, running, out)
    folder, summary = place.folder, place.images.summary

    earlier = _earlier(place)
    if earlier:
        typed = {key: keywords[key] for key in asdict(schedule) if keywords.get(key) is not None}
        schedule = replace(earlier.schedule, **typed)
    load_costs(lineup.costs, folder, place.name)
    training = training_length(schedule, summary.train, job.builder.pretrained)
    # Sizing leaves at least half of the time for trials.
    spaces = lineup.spaces(len(summary.classes), training, (monotonic() + deadline) / 2)
    target = target_for(place.images)
    metric, guessing = target.metric, target.guessing(place.images.val.labels)
    spaces = {name: replace(s, metric=metric, guessing=guessing) for name, s in spaces.items()}
    jobs = {name: entry.job for name, entry in lineup.entries.items()}

    def held(result: Recommendation) -> Recommendation:
        return result.holding(lineup.entries[result.model].given)

    with claim(folder, place.key, without_scores, FOLLOWS), ExitStack() as stack:
        save_costs(lineup.costs, folder, place.name)
        sampler = PlanSampler(spaces, sweep=running.sweep)
        choices = distributions(lineup.cuts, job.builder.pretrained, sampler.rectangles)
        history = History(folder, place.name, running.storage, sampler, choices)
        search = Search(history, lineup, place.recipe, setup.seed, deadline, progress, on_trial)
        if (
            earlier
            and earlier.finished
            and earlier.model in jobs
            and (earlier.schedule, earlier.trials) == (schedule, tuple(history.trials()))
            and (not lineup.several or jobs.keys() == {trial.model for trial in earlier.trials})
        ):
            result = replace(earlier, task=jobs[earlier.model].task)
        else:
            if running.workers or running.scheduler:
                executor = stack.enter_context(dask_client(running.workers, running.scheduler))
            runner = (
                on_executor(executor, jobs, place.images, device_name(setup.device))
                if executor
                else in_process(jobs, place.images)
            )
            try:
                finished = search.run(runner)
            except KeyboardInterrupt:
                if history.trials():
                    raise Interrupted(held(sum_up(search, summary, schedule, False))) from None
                raise
            result = with_verification_of(earlier, sum_up(search, summary, schedule, finished))
            save_costs(lineup.costs, folder, place.name)
        result.save(folder / RESULT)
        if running.verify:
            result = verified(result, jobs[result.model])
            result.save(folder / RESULT)
    return held(result)


def _earlier(place: Place) -> Recommendation | None:
    """What the same search has found before. A folder that another holds is refused."""
    same = check_claim(place.folder, place.key, without_scores, FOLLOWS)
    return Recommendation.load(place.folder) if same and (place.folder / RESULT).exists() else None
