"""How sure the advice is, and where its evidence is weak."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from widthtune.forecast.decision import choose, has_room, tolerance
from widthtune.forecast.evidence import differ, standard_error
from widthtune.forecast.model import Forecast
from widthtune.forecast.outlook import Assessment, Difference
from widthtune.forecast.space import Space
from widthtune.models.scaling import NARROWEST, WIDEST
from widthtune.models.variant import Variant
from widthtune.scores import R_SQUARED
from widthtune.shapes import scaled, size_text
from widthtune.training.trial import OUT_OF_MEMORY, Trial

# The most that another variant may gain beyond the tolerance, at the top of its interval.
AT_STAKE = {"high": 1.5, "medium": 6.0}
MOSTLY_USED = 0.5
FEW_IMAGES = 0.025  # a standard error above which a point or two can't be seen


def assess(forecast: Forecast, finished: bool, budget_used: float = 1) -> Assessment:
    evidence, choice = forecast.evidence, choose(forecast)
    grave, mild = [] if finished else [unfinished(choice in evidence.trained)], _set_aside(forecast)
    if not forecast.errors:
        return graded(grave or [nothing_learned(forecast.space, bool(evidence.runs))], mild)
    if 2 * evidence.steps < forecast.space.usual_steps:
        grave.append(
            f"Runs of {evidence.steps} steps show which size starts fastest, not which ends best. "
            "Leave --steps out."
        )
    if not any(differ(a, b) for a, b in combinations(evidence.runs, 2)):
        noise = max(map(standard_error, evidence.runs))
        if noise > FEW_IMAGES:
            grave.insert(0, little_data(noise, forecast.space))
        elif len(evidence.runs) == 1:
            mild.append("Only one size was run, so nothing was compared. Offer more sizes.")
        else:
            mild.append("No run did clearly better than another. Check the advice with --verify.")
    if not forecast.space.budgeted:
        mild += _upper_edges(forecast, choice) + _lower_edges(forecast, choice)
    elif budget_used < MOSTLY_USED:  # otherwise the budget is the edge, and the user drew it
        mild += _upper_edges(forecast, choice)
    gaps = {rival: forecast.difference(rival, choice) for rival in _rivals(forecast, choice)}
    worse, lesser = outranked(gaps, choice, forecast.space)
    return graded(grave + worse, mild + lesser)


def graded(grave: Sequence[str], mild: Sequence[str]) -> Assessment:
    return Assessment("low" if grave else "medium" if mild else "high", (*grave, *mild))


def outranked(
    gaps: Mapping[Variant, Difference], choice: Variant, space: Space
) -> tuple[list[str], list[str]]:
    """A grave warning or a mild one, if a rival may well do better."""
    rival = max(gaps, key=lambda variant: gaps[variant].high)
    at_stake = gaps[rival].high - tolerance(space)
    warning = [
        f"At best, {rival.name_beside(choice)} ends {gaps[rival].high:.1f} points higher. To be "
        "sure, train both."
    ] * (at_stake > AT_STAKE["high"])
    return (warning, []) if at_stake > AT_STAKE["medium"] else ([], warning)


def noise_of(runs: Sequence[Trial], space: Space) -> float:
    """The standard error that decides. That of R² grows without bound as a run gets worse."""
    return (min if space.metric == R_SQUARED else max)(run.error or 0 for run in runs)


def little_data(noise: float, space: Space) -> str:
    return (
        f"There is too little data to tell sizes apart: {space.metric.word} is uncertain by "
        f"{200 * noise:.0f} points either way. Add validation images."
    )


def higher_resolution(choice: Variant) -> str:
    return (
        f"No higher resolution was considered, and more may pay. Try --resolutions "
        f"{size_text(choice.resolution)},{size_text(scaled(choice.resolution, 1.5))}."
    )


def _rivals(forecast: Forecast, choice: Variant) -> list[Variant]:
    """With no budget, the far corners of the range are uncertain but no one's second choice."""
    if forecast.space.budgeted:
        return list(forecast.errors)
    return [
        variant
        for variant in forecast.errors
        if variant.width * variant.side <= 2 * choice.width * choice.side
    ]


def unfinished(trained: bool) -> str:
    return (
        "The search stopped early, so this is its best answer so far."
        f"{'' if trained else ' This size is predicted, not trained.'} Run the same command "
        "again, with more --time if you set one, and it goes on from here."
    )


def nothing_learned(space: Space, any_ran: bool) -> str:
    if any_ran:
        return (
            f"Nothing was learned: no run did clearly better than guessing "
            f"({space.metric.text(space.guessing, 0)}), which may mean too little data. Check the "
            "labels with `widthtune data`, then add images or raise --steps."
        )
    return "Every run failed, so nothing is known of any size."


def failures(trials: Sequence[Trial]) -> list[str]:
    several = len({trial.model for trial in trials}) > 1
    return [
        f"The run of {f'{trial.model} with ' * several}{trial.variant.label} "
        + (
            "ran out of memory, so it and larger sizes are left out. With more memory free, the "
            "same command tries it again."
            if trial.failure == OUT_OF_MEMORY
            else f"failed ({trial.failure}) and is ignored."
        )
        for trial in trials
        if trial.failure
    ]


def _set_aside(forecast: Forecast) -> list[str]:
    evidence, warnings = forecast.evidence, failures(forecast.evidence.trials)
    for trial in evidence.trials:
        if trial.retried and trial.steps == evidence.steps:
            smaller = trial.recipe.batch_size < trial.run.recipe.batch_size
            held = "held to the band" if trial in evidence.runs else "compared with the others"
            need = "a smaller batch" if smaller else "a lower rate"
            warnings.append(f"The run of {trial.variant.label} needed {need}, so it is not {held}.")
    return warnings


def _upper_edges(forecast: Forecast, choice: Variant) -> list[str]:
    widths, sides, side = forecast.space.widths, forecast.space.resolutions, choice.resolution
    warnings = []
    if widths[0] < widths[-1] == choice.width < WIDEST:
        warnings.append(f"No wider size was considered. Try larger --widths, up to {WIDEST:g}.")
    tail = forecast.evidence.deep_tail(forecast.evidence.fullest_run(choice.side))
    if side == sides[-1] and has_room(forecast, choice) and (len(sides) > 1 or tail):
        warnings.append(higher_resolution(choice))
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
            f"{size_text(scaled(side, 0.75))},{size_text(side)}."
        )
    return warnings
