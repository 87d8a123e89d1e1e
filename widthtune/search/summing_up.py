"""From a search's trials to its Recommendation."""

from dataclasses import replace

from widthtune.forecast.decision import choose, informed
from widthtune.forecast.evidence import Evidence
from widthtune.forecast.reasons import explain
from widthtune.forecast.space import Size
from widthtune.models.variant import Variant
from widthtune.search.candidates import Candidates
from widthtune.search.result import RESULT, Option, Recommendation
from widthtune.search.search import Search
from widthtune.training.full import Schedule, train_size
from widthtune.training.hardware import describe


def _neighbours(evidence: Evidence, choice: Size) -> tuple[Size | None, Size | None]:
    """Of the sizes one step away on either axis, the best smaller one and the best larger one."""
    if not informed(evidence):
        return None, None
    sizes = sorted(evidence.errors)
    lines = [[size for size in sizes if size[axis] == choice[axis]] for axis in (0, 1)]
    smaller = [line[line.index(choice) - 1] for line in lines if choice != line[0]]
    larger = [line[line.index(choice) + 1] for line in lines if choice != line[-1]]
    return min(smaller, key=evidence.loss, default=None), min(
        larger, key=evidence.loss, default=None
    )


def sum_up(
    search: Search, candidates: Candidates, schedule: Schedule, finished: bool
) -> Recommendation:
    job, space, trials = search.job, search.space, search.history.trials()
    evidence = Evidence(space, trials)
    choice = choose(evidence)
    explanation = explain(evidence, finished, candidates.left_out)

    def option(size: Size) -> Option:
        cost = candidates.cost(size)
        latency = search.history.remember(
            f"latency of {size}", lambda: candidates.cost(size, timed=True).latency
        )
        known = informed(evidence) and size in evidence.errors
        loss = round(evidence.loss(size) - evidence.loss(choice), 1) if known else None
        return Option(*size, cost.params, cost.macs, latency, size in evidence.readings, loss)

    job.progress("Measuring latency", 0, 0)
    others = (candidates.stock(), *_neighbours(evidence, choice))
    stock, smaller, larger = (size and option(size) for size in others)
    reading = evidence.readings.get(choice)
    return Recommendation(
        option(choice),
        stock,
        smaller,
        larger,
        reading.saturation if reading else evidence.saturation(choice),
        explanation.confidence,
        explanation.reasons,
        explanation.warnings,
        finished,
        tuple(trials),
        dict(space.fields),
        job.task,
        search.images.summary,
        job.builder.channels,
        candidates.budget,
        schedule,
        search.seed,
        describe(job.device),
        search.history.storage.folder,
    )


def verified(result: Recommendation, search: Search) -> Recommendation:
    """Train the choice and the stock size in full, and keep both models."""

    def train(option: Option) -> Option:
        size = option.width, option.resolution
        trained = train_size(
            search.job, Variant(*size), result.schedule, result.seed, None, result.directory
        )
        return replace(option, full_accuracy=trained.balanced_accuracy)

    return replace(result, choice=train(result.choice), stock=result.stock and train(result.stock))


def with_earlier_verification(result: Recommendation) -> Recommendation:
    """Running a search again without `verify` must not drop the figures that took longest."""
    if not (result.directory / RESULT).exists():
        return result
    earlier = Recommendation.load(result.directory)
    if (earlier.width, earlier.resolution, earlier.schedule) != (
        result.width,
        result.resolution,
        result.schedule,
    ):
        return result
    return (
        replace(result, choice=earlier.choice, stock=earlier.stock)
        if earlier.choice.full_accuracy
        else result
    )
