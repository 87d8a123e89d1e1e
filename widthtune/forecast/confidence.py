"""How sure the advice is, and where its evidence is weak."""

from dataclasses import dataclass
from itertools import combinations
from typing import Literal

from widthtune.forecast.decision import choose, has_room, tolerance
from widthtune.forecast.evidence import differ, standard_error
from widthtune.forecast.model import Forecast
from widthtune.models.scaling import NARROWEST, WIDEST
from widthtune.models.variant import Variant
from widthtune.training.trial import OUT_OF_MEMORY

Confidence = Literal["high", "medium", "low"]

# The most that another variant may gain beyond the tolerance, at the top of its interval.
AT_STAKE = {"high": 1.5, "medium": 6.0}
MOSTLY_USED = 0.5
FEW_IMAGES = 0.025  # a standard error above which a point or two can't be seen


@dataclass(frozen=True)
class Assessment:
    confidence: Confidence
    warnings: tuple[str, ...]


def assess(forecast: Forecast, finished: bool, budget_used: float = 1) -> Assessment:
    evidence, choice = forecast.evidence, choose(forecast)
    grave, mild = [] if finished else [_unfinished(forecast, choice)], _set_aside(forecast)
    if not forecast.errors:
        return Assessment("low", (*(grave or [_nothing_learned(forecast)]), *mild))
    if 2 * evidence.steps < forecast.space.usual_steps:
        grave.append(
            f"Runs of {evidence.steps} steps show which size starts fastest, not which ends best. "
            "Leave --steps out."
        )
    if not any(differ(a, b) for a, b in combinations(evidence.runs, 2)):
        noise = max(map(standard_error, evidence.runs))
        if noise > FEW_IMAGES:
            grave.insert(
                0,
                f"There is too little data to tell sizes apart: accuracy is uncertain by "
                f"{200 * noise:.0f} points either way. Add validation images.",
            )
        elif len(evidence.runs) == 1:
            mild.append("Only one size was run, so nothing was compared. Offer more sizes.")
        else:
            mild.append("No run did clearly better than another. Check the advice with --verify.")
    if forecast.space.pretrained:
        mild.append(
            "The expected differences have been checked only for training from scratch. Check "
            "the advice with --verify."
        )
    if not forecast.space.budgeted:
        mild += _upper_edges(forecast, choice) + _lower_edges(forecast, choice)
    elif budget_used < MOSTLY_USED:  # otherwise the budget is the edge, and the user drew it
        mild += _upper_edges(forecast, choice)
    rival = max(_rivals(forecast, choice), key=lambda v: forecast.difference(v, choice).high)
    most = forecast.difference(rival, choice).high
    at_stake = most - tolerance(forecast.space)
    if at_stake > AT_STAKE["high"]:
        (grave if at_stake > AT_STAKE["medium"] else mild).append(
            f"At best, {rival.label} ends {most:.1f} points higher. To be sure, train both."
        )
    return Assessment("low" if grave else "medium" if mild else "high", (*grave, *mild))


def _rivals(forecast: Forecast, choice: Variant) -> list[Variant]:
    """With no budget, the far corners of the range are uncertain but no one's second choice."""
    if forecast.space.budgeted:
        return list(forecast.errors)
    return [
        variant
        for variant in forecast.errors
        if variant.width * variant.resolution <= 2 * choice.width * choice.resolution
    ]


def _unfinished(forecast: Forecast, choice: Variant) -> str:
    trained = choice in forecast.evidence.trained
    return (
        "The search stopped early, so this is its best answer so far."
        f"{'' if trained else ' This size is predicted, not trained.'} Run the same command "
        "again, with more --time if you set one, and it goes on from here."
    )


def _nothing_learned(forecast: Forecast) -> str:
    evidence = forecast.evidence
    if evidence.runs:
        return (
            f"Nothing was learned: no run did clearly better than guessing "
            f"({1 / forecast.space.classes:.0%}), which may mean too little data. Check the "
            "labels with `widthtune data`, then add images or raise --steps."
        )
    return "Every run failed, so nothing is known of any size."


def _set_aside(forecast: Forecast) -> list[str]:
    evidence, warnings = forecast.evidence, []
    for trial in evidence.trials:
        run = f"The run of {trial.variant.label}"
        if trial.failure == OUT_OF_MEMORY:
            warnings.append(
                f"{run} ran out of memory, so it and larger sizes are left out. With more memory "
                "free, the same command tries it again."
            )
        elif trial.failure:
            warnings.append(f"{run} failed ({trial.failure}) and is ignored.")
        elif trial.retried and trial.steps == evidence.steps:
            smaller = trial.recipe.batch_size < trial.run.recipe.batch_size
            held = "held to the band" if trial in evidence.runs else "compared with the others"
            need = "a smaller batch" if smaller else "a lower rate"
            warnings.append(f"{run} needed {need}, so it is not {held}.")
    return warnings


def _upper_edges(forecast: Forecast, choice: Variant) -> list[str]:
    widths, sides, side = forecast.space.widths, forecast.space.resolutions, choice.resolution
    warnings = []
    if widths[0] < widths[-1] == choice.width < WIDEST:
        warnings.append(f"No wider size was considered. Try larger --widths, up to {WIDEST:g}.")
    tail = forecast.evidence.deep_tail(forecast.evidence.fullest_run(side))
    if side == sides[-1] and has_room(forecast, choice) and (len(sides) > 1 or tail):
        warnings.append(
            f"No higher resolution was considered, and more may pay. Try --resolutions "
            f"{side},{side * 3 // 2}."
        )
    return warnings


def _lower_edges(forecast: Forecast, choice: Variant) -> list[str]:
    widths, sides, side = forecast.space.widths, forecast.space.resolutions, choice.resolution
    warnings = []
    if NARROWEST < choice.width == widths[0] < widths[-1]:
        warnings.append(
            f"No narrower size was considered, and less may do. Try --widths "
            f"{max(NARROWEST, widths[0] / 2):g},{widths[0]:g}."
        )
    if side == sides[0] != sides[-1]:
        warnings.append(
            f"No lower resolution was considered, and less may do. Try --resolutions "
            f"{side * 3 // 4},{side}."
        )
    return warnings
