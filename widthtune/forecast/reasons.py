"""Put a decision into sentences: why this size, and where the evidence is weak."""

from dataclasses import dataclass
from typing import Literal

from widthtune.forecast.decision import choose, has_room, informed, rivals, tolerance
from widthtune.forecast.evidence import Evidence
from widthtune.forecast.readings import Reading, Step
from widthtune.forecast.space import Size
from widthtune.models.scaling import NARROWEST
from widthtune.saturation.profile import BAND

Confidence = Literal["high", "medium", "low"]

FEW_IMAGES = 0.025  # a standard error above which a point or two can't be seen
_BAND = f"{BAND[0] * 100:.0f}-{BAND[1]:.0%} band"


@dataclass(frozen=True)
class Explanation:
    reasons: tuple[str, ...]
    warnings: tuple[str, ...]
    confidence: Confidence


def explain(evidence: Evidence, finished: bool, left_out: list[str]) -> Explanation:
    choice = choose(evidence)
    grave = [] if finished else [_unfinished(evidence, choice)]
    failures = [
        f"The run of {Size(trial.width, trial.resolution)} failed ({trial.failure}) and is ignored."
        for trial in evidence.trials
        if trial.failure
    ]
    if not informed(evidence):
        if finished:
            grave.append(
                f"Nothing was learned: no run did clearly better than guessing "
                f"({1 / evidence.space.classes:.0%}), which may mean too little data. Check the "
                "labels with `widthtune data`, then add images or raise --steps."
            )
        reason = "With no evidence for another size, this is the nearest to the stock model."
        return Explanation((reason, *left_out), (*grave, *failures), "low")
    spread = max(reading.spread for reading in evidence.ladder)
    if spread > FEW_IMAGES:
        grave.append(
            f"There is too little data to tell sizes apart: accuracy is uncertain by "
            f"{200 * spread:.0f} points either way. Add validation images."
        )
    mild = [*_edges(evidence, choice), *failures]
    if others := rivals(evidence.space, evidence.trials):
        mild.append(
            f"It is a close call with {' and '.join(map(str, others))}. Run again with another "
            "--seed, or train both."
        )
    reasons = [
        *_resolution(evidence, choice),
        *_width(evidence, choice),
        _rule(evidence),
        *left_out,
    ]
    indirect = not (evidence.space.banded or evidence.space.pretrained)
    confidence: Confidence = "low" if grave else "medium" if mild or indirect else "high"
    return Explanation(tuple(reasons), (*grave, *mild), confidence)


def _unfinished(evidence: Evidence, choice: Size) -> str:
    untrained = "" if choice in evidence.readings else " This size is predicted, not trained."
    return (
        f"The search stopped early, so this is its best answer so far.{untrained} Run the same "
        "command again, with more --time if you set one, and it goes on from here."
    )


def _change(step: Step) -> str:
    points = 100 * step.difference
    moved = f"{step.low.accuracy:.1%} to {step.high.accuracy:.1%}"
    if abs(step.difference) <= step.noise:
        return f"left accuracy within noise ({moved})"
    return f"{'raised' if points > 0 else 'lowered'} accuracy by {abs(points):.1f} points ({moved})"


def _tail(evidence: Evidence, reading: Reading) -> str | None:
    side = reading.size.resolution
    if not (starved := evidence.starved(reading)):
        if evidence.space.pretrained or not evidence.outgrown(side):
            return None
        if not evidence.space.steered:
            return f"The images hold {evidence.space.side} px, far more than {side}."
        return (
            f"The last layers reach over {evidence.space.reach} px, far beyond a {side} px image."
        )
    return (
        f"At {side} px the last layers idle, at {starved.ratio:.2f} of the others' saturation: "
        f"from {starved.layer} on, each unit already sees the whole {side} px image."
    )


def _resolution(evidence: Evidence, choice: Size) -> list[str]:
    sentences, steps = [], evidence.resolution_steps
    if len(evidence.space.resolutions) == 1:
        return [f"{choice.resolution} px is the only resolution on offer."]
    for step in steps:
        low, high = step.low.size.resolution, step.high.size.resolution
        sentence = f"Going from {low} to {high} px {_change(step)} at width {evidence.probe:g}."
        if high <= choice.resolution and (tail := _tail(evidence, step.low)):
            sentence += f" {tail}"
            if step.difference <= step.noise:
                sentence += " Short runs undervalue resolution, so the higher is safer."
        elif (
            low == choice.resolution
            and 100 * (evidence.errors[step.low.size] - evidence.errors[step.high.size]) >= 0.1
        ):
            sentence += (
                " Within the budget, width buys more."
                if evidence.space.budgeted
                else " What that should bring in full training is within the tolerance."
            )
        elif low == choice.resolution and not step.clear_gain and has_room(evidence, choice):
            sentence += f" Trained in full, {high} px may still end slightly ahead."
        sentences.append(sentence)
    return sentences


def _place(saturation: float) -> str:
    shown = round(saturation, 2)
    return "below" if shown < BAND[0] else "above" if shown > BAND[1] else "inside"


def _width(evidence: Evidence, choice: Size) -> list[str]:
    space, saturation = evidence.space, evidence.saturation(choice)
    if space.pretrained:
        return [
            "Width stays at 1, since pretrained weights fit no other. The resolution rests on "
            "accuracy after a short fine-tuning; the band was not measured on pretrained weights."
        ]
    sentences = [
        f"Going from width {step.low.size.width:g} to {step.high.size.width:g} {_change(step)} at "
        f"{step.low.size.resolution} px."
        for step in evidence.width_steps
    ]
    if len(space.widths) == 1:
        sentences.append(f"Width {choice.width:g} is the only one on offer.")
    if not (space.banded and saturation):
        return [
            *sentences,
            f"The {_BAND} was measured on networks of full convolutions with BatchNorm, and has "
            "no evidence behind it for this one. So the "
            f"{'width' if space.steered else 'advice'} rests on short-run accuracy, with a "
            "tie going slightly to the larger size.",
        ]
    verb = "is" if choice in evidence.readings else "is predicted to be"
    sentence = f"At width {choice.width:g}, mean saturation {verb} {saturation:.0%}, "
    near = "just " * (
        0 < max(BAND[0] - round(saturation, 2), round(saturation, 2) - BAND[1]) < 0.035
    )
    sentence += f"{near}{_place(saturation)} the {_BAND}"
    row = [size for size in evidence.sizes if size.resolution == choice.resolution]
    if _place(saturation) != "above":
        sentence += ": more width would mostly go unused."
    elif choice != row[-1]:
        gain = evidence.loss(choice) - min(map(evidence.loss, row))
        sentence += f", but at this accuracy a wider model has little to gain ({gain:.1f} points)."
    else:
        sentence += ": a wider model may well do better."
    if choice != row[0] and (reads := evidence.saturation(narrower := row[row.index(choice) - 1])):
        verb = "reads" if narrower in evidence.readings else "would read about"
        sentence += (
            f" Width {narrower.width:g} {verb} {reads:.0%}, and should give up about "
            f"{evidence.loss(narrower) - evidence.loss(choice):.1f} points more."
        )
    return [sentence, *sentences]


def _rule(evidence: Evidence) -> str:
    if evidence.space.budgeted:
        return "Of the sizes within the budget, this one is expected to be the most accurate."
    points = tolerance(evidence.space)
    return (
        f"It is the cheapest size expected to end within {points:g} point{'s' * (points != 1)} "
        "of the best (--tolerance)."
    )


def _edges(evidence: Evidence, choice: Size) -> list[str]:
    space, warnings = evidence.space, []
    widths, sides = space.widths, space.resolutions
    saturation, reading = evidence.saturation(choice), evidence.readings.get(choice)
    if space.budgeted:
        return []  # the budget is the edge, and the user drew it
    means = [r.saturation for r in evidence.readings.values() if r.saturation]
    if space.banded and saturation and means and _place(min(means)) == "above":
        remedy = "Try larger --widths" if choice.width == widths[-1] else "Check it with --verify"
        warnings.append(
            f"No run reached the band, so the width rests on accuracy as well. {remedy}."
        )
    elif choice.width == widths[-1] != widths[0]:
        warnings.append("This is the widest on offer. Try larger --widths, up to 4.")
    if choice.width == widths[0] != widths[-1] and widths[0] > NARROWEST:
        warnings.append(
            f"This is the narrowest on offer, and less may do. Try --widths "
            f"{max(NARROWEST, widths[0] / 2):g},{widths[0]:g}."
        )
    side = choice.resolution
    room = has_room(evidence, choice)
    if side == sides[-1] and room and (len(sides) > 1 or (reading and evidence.starved(reading))):
        warnings.append(
            f"This is the highest resolution on offer, and more may pay. Try --resolutions "
            f"{side},{side * 3 // 2}."
        )
    elif side == sides[0] != sides[-1]:
        warnings.append(
            f"This is the lowest resolution on offer, and less may do. Try --resolutions "
            f"{side * 3 // 4},{side}."
        )
    return warnings
