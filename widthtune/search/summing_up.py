"""From a search's trials to its Recommendation."""

from dataclasses import replace

from widthtune.data.summary import Summary
from widthtune.errors import WidthtuneError
from widthtune.forecast.confidence import assess
from widthtune.forecast.decision import best_whole, choose, neighbours
from widthtune.forecast.reasons import explain
from widthtune.models.variant import Variant
from widthtune.search.candidates import Candidates
from widthtune.search.result import Option, Recommendation
from widthtune.search.search import Search
from widthtune.settings import Schedule
from widthtune.training.full import train_size
from widthtune.training.hardware import describe
from widthtune.training.task import Job
from widthtune.training.trial import OUT_OF_MEMORY


def sum_up(
    job: Job,
    search: Search,
    candidates: Candidates,
    data: Summary,
    schedule: Schedule,
    finished: bool,
) -> Recommendation:
    forecast = search.forecast()
    evidence, choice, finished = (
        forecast.evidence,
        choose(forecast),
        finished and candidates.complete,
    )
    if not evidence.variants and any(t.failure == OUT_OF_MEMORY for t in evidence.trials):
        raise WidthtuneError(
            "Every size ran out of memory, even with a quarter of the batch. Free some memory and "
            "run the same command, or offer smaller --widths or --resolutions."
        )

    def option(variant: Variant) -> Option:
        cost, trained = candidates.costs.of(variant, timed=True), variant in evidence.trained
        made = Option(
            **variant.axes(),
            params=cost.params,
            macs=cost.macs,
            latency=cost.latency or 0,
            trained=trained,
        )
        if variant not in forecast.errors:
            return made
        gap = forecast.difference(variant, choice)
        return replace(
            made, expected=round(gap.expected, 1), interval=(round(gap.low, 1), round(gap.high, 1))
        )

    job.progress("Measuring latency", 0, 0)
    whole = best_whole(forecast) if choice.cut else None
    others = (candidates.stock(), *neighbours(forecast, choice), whole)
    stock, smaller, larger, uncut = (option(variant) if variant else None for variant in others)
    assessment = assess(forecast, finished, candidates.costs.share(choice))
    return Recommendation(
        option(choice),
        stock,
        smaller,
        larger,
        forecast.mean_saturation(choice),
        assessment.confidence,
        (*explain(forecast), *candidates.left_out),
        assessment.warnings,
        finished,
        tuple(evidence.trials),
        dict(forecast.space.fields),
        job.task,
        data,
        job.builder.channels,
        candidates.budget,
        schedule,
        search.seed,
        describe(job.device),
        search.history.storage.folder,
        uncut,
        tuple(sorted(forecast.space.cuts[choice.cut])) if choice.cut else None,
        evidence.band_applies,
    )


def verified(result: Recommendation, job: Job) -> Recommendation:
    """Train the choice and the stock size in full, and keep both models."""

    def train(option: Option) -> Option:
        trained = train_size(
            job, option.variant, result.schedule, result.seed, None, result.directory
        )
        return replace(option, full_accuracy=trained.balanced_accuracy)

    return replace(result, choice=train(result.choice), stock=result.stock and train(result.stock))


def with_verification_of(earlier: Recommendation | None, result: Recommendation) -> Recommendation:
    """Going on with a search must not drop the figures that took longest."""
    if not earlier or (earlier.choice.variant, earlier.schedule) != (
        result.choice.variant,
        result.schedule,
    ):
        return result
    choice = replace(result.choice, full_accuracy=earlier.choice.full_accuracy)
    stock = (
        result.stock
        and earlier.stock
        and replace(result.stock, full_accuracy=earlier.stock.full_accuracy)
    )
    return replace(result, choice=choice, stock=stock or result.stock)
