"""A fine-tuning search's choice in sentences, and where its evidence is weak."""

from dataclasses import replace
from typing import TYPE_CHECKING

from widthtune.forecast import confidence
from widthtune.forecast.decision import tolerance
from widthtune.forecast.outlook import Assessment
from widthtune.forecast.reasons import NO_EVIDENCE, rule
from widthtune.models.variant import Variant

if TYPE_CHECKING:
    from widthtune.forecast.tuning.race import Race


def scored(race: Race, variant: Variant) -> str:
    if not (seen := race.evidence.best_run(variant)):
        return ""
    how = f"after {seen.steps} steps" if seen.steps else "with frozen features"
    return f" It scored {race.space.metric.text(seen.accuracy)} {how}."


def _against(race: Race, variant: Variant) -> str:
    points = race.difference(variant, race.choice()).expected
    if abs(points) < 0.05:
        return "should end level with it."
    return f"should end {abs(points):.1f} points {'higher' if points > 0 else 'lower'}."


def original(race: Race) -> str:
    own = race.evidence.original
    assert own
    guessed = " That is the resolution at which it does best." * (len(race.space.originals) > 1)
    score = race.space.metric.text(own.accuracy)
    return f"Your model scores {score} in validation, at {own.variant.pixels}.{guessed}"


def explain(race: Race) -> list[str]:
    if not race.errors:
        return [NO_EVIDENCE]
    choice = race.choice()
    sentences = [rule(race.space) + scored(race, choice)]
    sentences += [original(race)] if race.original() else []
    for leader in race.leaders():
        if leader != choice:
            name = f"{leader.model} at its best" if leader.model != choice.model else "Its best"
            sentences.append(
                f"{name} ({leader.label}) {_against(race, leader)}{scored(race, leader)}"
            )
    return sentences + _sizes(race, choice) + _rate(race, choice)


def _sizes(race: Race, choice: Variant) -> list[str]:
    own, sentences = [v for v in race.fitting if v.model == choice.model], []
    frozen = {seen.variant: seen.accuracy for seen in race.evidence.seen if not seen.steps}
    line = [v for v in frozen if replace(v, resolution=choice.resolution) == choice]
    if len(line) > 1:
        low, *_, high = sorted(line, key=lambda variant: variant.side)
        sentences.append(
            f"Its frozen features scored {race.space.metric.text(frozen[low])} at {low.pixels} and "
            f"{race.space.metric.text(frozen[high])} at {high.pixels}."
        )
    others = {
        "Ending it earlier": [v for v in own if v.cut and not choice.cut],
        "Keeping it whole": [v for v in own if choice.cut and not v.cut],
        "Narrowing it": [v for v in own if v.width < choice.width],
    }
    for change, variants in others.items():
        best = min(variants, key=race.errors.__getitem__, default=None)
        if best and best not in race.leaders():  # which have had their sentence
            sentences.append(f"{change} ({best.label}) {_against(race, best)}")
    return sentences


def _rate(race: Race, choice: Variant) -> list[str]:
    space, lower = race.spaces[choice.model], race.lr(choice.model)
    derived, found = space.rate(choice, space.lr), lower and space.rate(choice, lower)
    if found:
        return [f"It is fine-tuned at a rate of {found:.2g}, as {derived:.2g} spoiled its weights."]
    return [f"It is fine-tuned at a rate of {derived:.2g}, which suits the size of its weights."]


def assess(race: Race, finished: bool, budget_used: float) -> Assessment:
    choice, evidence, space = race.choice(), race.evidence, race.space
    grave = [] if finished else [confidence.unfinished(choice in race.trained)]
    mild = confidence.failures(race.trials)
    if not race.errors:
        nothing = confidence.nothing_learned(space, bool(evidence.runs))
        return confidence.graded(grave or [nothing], mild)
    if (noise := confidence.noise_of(evidence.runs, space)) > confidence.FEW_IMAGES:
        mild.append(confidence.little_data(noise, space))
    own = race.spaces[choice.model]
    highest = choice.side == max(variant.side for variant in own.variants) < space.side
    unbound = not space.budgeted or budget_used < confidence.MOSTLY_USED
    if highest and unbound and 100 * race.errors[choice] > tolerance(space):
        mild.append(confidence.higher_resolution(choice))
    rivals = {race.best, *race.leaders(), *(v for v in race.fitting if v in race.trained)}
    gaps = {rival: race.difference(rival, choice) for rival in race.fitting if rival in rivals}
    worse, lesser = confidence.outranked(gaps, choice, space)
    return confidence.graded(grave + worse, mild + lesser)
