"""From a search's trials to its Recommendation."""

from dataclasses import replace

from widthtune.data.summary import Summary
from widthtune.errors import WidthtuneError
from widthtune.forecast.outlook import Outlook
from widthtune.models.variant import Variant
from widthtune.search.result import Option, Recommendation
from widthtune.search.search import Search
from widthtune.settings import Schedule
from widthtune.training.full import train_size
from widthtune.training.hardware import describe
from widthtune.training.task import Job
from widthtune.training.trial import OUT_OF_MEMORY

RESTS_ON = (
    "Your objective did the training. The band of saturation holds only for widthtune's own "
    "recipe, so the advice rests on your scores, on receptive fields and idle layers, and on what "
    "a larger size usually gains."
)


def _settled(search: Search) -> Outlook:
    """Once every variant that the result names is known to run."""
    while True:
        outlook = search.outlook()
        named = outlook.choice(), *outlook.beside(), *outlook.front()
        if not search.dropped_any(filter(None, named)):
            return outlook


def sum_up(
    search: Search, data: Summary | None, schedule: Schedule, finished: bool
) -> Recommendation:
    search.progress("Measuring latency", 0, 0)
    lineup, outlook = search.lineup, _settled(search)
    trials, choice = outlook.trials, outlook.choice()
    entry, space = lineup.entries[choice.model], outlook.spaces[choice.model]
    job, candidates = entry.job, entry.candidates
    if (
        finished
        and all(t.failure for t in trials)
        and any(t.failure == OUT_OF_MEMORY for t in trials)
    ):
        raise WidthtuneError(
            "Every size ran out of memory, even with a quarter of the batch. Free some memory and "
            "run the same command, or offer smaller --widths or --resolutions."
        )
    finished = finished and all(each.candidates.complete for each in lineup.entries.values())

    def option(variant: Variant) -> Option:
        cost = lineup.cost(variant)
        made = Option(**vars(cost), trained=variant in outlook.trained)
        if variant not in outlook.errors:
            return made
        gap = outlook.difference(variant, choice)
        interval = round(gap.low, 1), round(gap.high, 1)
        return replace(made, expected=round(gap.expected, 1), interval=interval)

    others = (outlook.original() or candidates.stock(), *outlook.beside())
    stock, smaller, larger, uncut = (option(variant) if variant else None for variant in others)
    assessment = outlook.assess(finished, candidates.costs.share(choice))
    warnings = lineup.warnings()
    if job.family.trained and job.trained_on is None and not job.source.val:
        warnings.append(
            "If your model was trained on the images that are held out here, its score is "
            "flattered, and a smaller one may do. Give unseen ones with --val."
        )
    doubted = warnings and assessment.confidence == "high"
    families = (each.job.family for each in lineup.entries.values())
    return Recommendation(
        option(choice),
        stock,
        smaller,
        larger,
        outlook.mean_saturation(),
        "medium" if doubted else assessment.confidence,
        (*outlook.reasons(), *lineup.reasons(choice.model), *[RESTS_ON] * (not data)),
        (*assessment.warnings, *warnings),
        finished,
        tuple(trials),
        dict(space.fields),
        job.task,
        data,
        job.builder.channels,
        candidates.budget,
        schedule,
        search.seed,
        describe(job.device),
        search.history.storage.folder,
        uncut,
        tuple(sorted(space.cuts[choice.cut])) if choice.cut else None,
        outlook.band_applies(),
        front=tuple(map(option, outlook.front())),
        expected_score=round(1 - outlook.errors[choice], 3) if outlook.errors else None,
        weights={family.name: family.weights for family in families if family.weights},
        lr=(found := outlook.lr(choice.model)) and space.rate(choice, found),
        least_score=outlook.least_score(),
        num_classes=job.builder.num_classes,
    )


def verified(result: Recommendation, job: Job) -> Recommendation:
    """Train the choice and the stock size in full, and keep both models."""

    def train(option: Option) -> Option:
        trained = train_size(
            job, option.variant, result.full_schedule, result.seed, None, result.directory
        )
        return replace(option, full_accuracy=trained.score)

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
