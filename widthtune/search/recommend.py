"""`recommend`: check the request, run or resume the search, and save what it finds."""

from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import asdict, replace
from math import inf
from time import monotonic
from typing import Any

from widthtune.data.images import Images
from widthtune.errors import WidthtuneError
from widthtune.forecast.outlook import Spaces
from widthtune.progress import Progress, silent
from widthtune.records import check_claim, claim
from widthtune.scores import OWN
from widthtune.search.cluster import dask_client
from widthtune.search.costs import load_costs, save_costs
from widthtune.search.lineup import Lineup, Models, listed
from widthtune.search.own_training import open_objective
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
from widthtune.training.objective import Function
from widthtune.training.recipe import full_steps, training_length
from widthtune.training.start import open_job
from widthtune.training.targets import target_for
from widthtune.training.task import Job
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
    objective: Function | None = None,
    num_classes: int | None = None,
    channels: int | None = None,
    executor: Executor | None = None,
    on_trial: Callable[[Trial], None] | None = None,
    progress: Progress = silent,
    **keywords: Any,
) -> Recommendation:
    """Advise on a model, a width, a resolution and a cut. The keywords are the command's flags.

    `model` is one or a list, and with `pretrained=True` may be left out. With a `checkpoint` that
    `train` wrote, so may the data.
    In place of data, `objective(model, input_shape, steps, seed)` may train a model and return
    its score. `num_classes` and `channels` then go to the model.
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
    job: Job
    sizes = {"num_classes": num_classes, "channels": channels}
    if objective is not None:
        given = keywords | sizes | {"data": data}
        job, offer = open_objective(models[0], objective, here, offer, given, progress)
    elif num_classes or channels:
        raise WidthtuneError("num_classes and channels follow from the data. Leave them out.")
    else:
        job = open_job(models[0], data, here, keywords, progress)
    keep_squares(job, out := job.check_out(Saving.among(keywords).out))
    lineup = Lineup(models, job, offer, timer_for(offer, job.device), schedule.batch_size)
    place = find_place(lineup, setup, running, out)
    folder, summary = place.folder, place.on.summary if isinstance(place.on, Images) else None

    earlier = _earlier(place, job)
    if earlier:
        typed = {key: keywords[key] for key in asdict(schedule) if keywords.get(key) is not None}
        schedule = replace(earlier.schedule, **typed)
    load_costs(lineup.costs, folder, place.name)
    # Sizing leaves at least half of the time for trials.
    spaces = _spaces(lineup, place, schedule, (monotonic() + deadline) / 2)
    jobs = {name: entry.job for name, entry in lineup.entries.items()}

    def held(result: Recommendation) -> Recommendation:
        return result.holding(lineup.entries[result.model].given)

    with claim(folder, place.key, without_scores, FOLLOWS), ExitStack() as stack:
        save_costs(lineup.costs, folder, place.name)
        sampler = PlanSampler(spaces, sweep=running.sweep)
        choices = distributions(lineup.cuts, sampler.space.pretrained, sampler.rectangles)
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
                on_executor(executor, jobs, place.on, device_name(setup.device))
                if executor
                else in_process(jobs, place.on)
            )
            try:
                finished = search.run(runner)
            except KeyboardInterrupt:
                if history.trials():
                    raise Interrupted(held(sum_up(search, summary, schedule, False))) from None
                raise
            except Exception as error:
                if not summary:
                    error.add_note(
                        f"Finished trials are kept. To resume, pass out={str(folder)!r}."
                    )
                raise
            result = with_verification_of(earlier, sum_up(search, summary, schedule, finished))
            save_costs(lineup.costs, folder, place.name)
        result.save(folder / RESULT)
        if running.verify:
            result = verified(result, jobs[result.model])
            result.save(folder / RESULT)
    return held(result)


def _spaces(lineup: Lineup, place: Place, schedule: Schedule, deadline: float) -> Spaces:
    if isinstance(images := place.on, Images):
        summary, target = images.summary, target_for(images)
        training = training_length(schedule, summary.train, lineup.first.job.builder.pretrained)
        spaces = lineup.spaces(len(summary.classes), training, deadline)
        known: dict[str, Any] = {
            "metric": target.metric,
            "guessing": target.guessing(images.val.labels),
        }
        known["full_steps"] = full_steps(
            replace(schedule, batch_size=None), len(images.train.rows), True
        )
        if summary.target != "class":  # the band was measured on classes
            known["full_convolutions"] = False
    else:  # the band and the race of frozen features belong to our own recipe
        spaces = lineup.spaces(1, 1, deadline)
        known = {"metric": OWN, "guessing": -inf, "full_convolutions": False, "pretrained": False}
    return {name: replace(space, **known) for name, space in spaces.items()}


def _earlier(place: Place, job: Job) -> Recommendation | None:
    """What the same search has found before. A folder that another holds is refused."""
    same = check_claim(place.folder, place.key, without_scores, FOLLOWS)
    if not (same and (place.folder / RESULT).exists()):
        return None
    earlier = Recommendation.load(place.folder)
    # An unfinished search goes on, since the edit may be what mends it.
    if not earlier.data and earlier.finished and earlier.task.listing != job.task.listing:
        raise WidthtuneError(
            f"{place.folder} holds a finished search with another objective, and is left as it "
            "is. Choose another `out`."
        )
    return earlier
