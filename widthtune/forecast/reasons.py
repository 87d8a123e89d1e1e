"""Put a choice into sentences: why this resolution, this width and this end."""

from itertools import pairwise

from widthtune.forecast.decision import choose, tolerance
from widthtune.forecast.evidence import accuracy, differ
from widthtune.forecast.model import Forecast
from widthtune.forecast.space import Space
from widthtune.models.variant import Variant
from widthtune.saturation.profile import BAND
from widthtune.training.trial import Trial

NO_EVIDENCE = "With no evidence for another size, this is the nearest to the stock model."


def explain(forecast: Forecast) -> list[str]:
    if not forecast.errors:
        return [NO_EVIDENCE]
    choice, evidence = choose(forecast), forecast.evidence
    reasons = [rule(forecast.space)]
    if any(trial.steps < evidence.steps for trial in evidence.trials):
        reasons.append(
            f"The first runs learned too little to judge by, so the rest took {evidence.steps} "
            "steps."
        )
    return (
        reasons + _resolution(forecast, choice) + _width(forecast, choice) + _cut(forecast, choice)
    )


def rule(space: Space) -> str:
    if space.budgeted:
        return "Of the sizes found to fit the budget, none is expected to be more accurate."
    points = tolerance(space)
    return (
        f"It is the cheapest size expected to end safely within {points:g} "
        f"point{'s' * (points != 1)} of the best (--tolerance)."
    )


def _change(before: Trial, after: Trial) -> str:
    points = 100 * (accuracy(after) - accuracy(before))
    moved = f"{accuracy(before):.1%} to {accuracy(after):.1%}"
    if not differ(before, after):
        return f"left accuracy within noise ({moved})"
    return f"{'raised' if points > 0 else 'lowered'} accuracy by {abs(points):.1f} points ({moved})"


def _resolution(forecast: Forecast, choice: Variant) -> list[str]:
    evidence, space, sentences = forecast.evidence, forecast.space, []
    if len(space.resolutions) == 1:
        return [f"{choice.resolution} px is the only resolution considered."]
    firsts = {run.resolution: run for run in reversed(evidence.runs)}
    for low, high in pairwise(firsts[side] for side in sorted(firsts)):
        side, alike = low.resolution, (low.width, low.cut) == (high.width, high.cut)
        start, end = (f"{r.resolution} px" if alike else r.variant.label for r in (low, high))
        sentence = f"Going from {start} to {end} {_change(low, high)}."
        if side >= choice.resolution:
            if differ(low, high) and accuracy(high) > accuracy(low):
                sentence += (
                    " Within the budget, width buys more."
                    if space.budgeted
                    else " In full training that should be within the tolerance."
                )
        elif tail := evidence.deep_tail(low):
            sentence += (
                f" At {side} px the last layers are idle: from {tail.layer} on, each unit already "
                f"sees the whole {side} px image."
            )
        elif forecast.prior.large_field(side) and space.tails_apply:
            sentence += f" The last layers reach over {space.reach} px, far beyond {side}."
        elif forecast.prior.large_field(side):
            sentence += f" The images hold {space.side} px, far more than {side}."
        if side < choice.resolution and not differ(low, high):
            sentence += " Short runs undervalue resolution, so the higher is safer."
        sentences.append(sentence)
    return sentences


def _width(forecast: Forecast, choice: Variant) -> list[str]:
    evidence, space = forecast.evidence, forecast.space
    if len(space.widths) == 1:
        return [f"Width {choice.width:g} is the only one considered."]
    row = [
        run for run in evidence.runs if (run.resolution, run.cut) == (choice.resolution, choice.cut)
    ]
    sentences = [
        f"Going from width {low.width:g} to {high.width:g} {_change(low, high)}."
        for low, high in pairwise(sorted(row, key=lambda run: run.width))
    ]
    share = forecast.mean_saturation(choice)
    if not (evidence.band_applies and share):
        return [
            *sentences,
            "For this kind of network or run, how much of each layer is used does not tell the "
            "right width. So it rests on short-run accuracy, and on what widening usually gains.",
        ]
    verb = "use" if evidence.run_of(choice) else "should use"
    sentence = (
        f"At width {choice.width:g}, layers {verb} {share:.0%} of their width on average. Networks "
        f"that are just wide enough use {100 * BAND[0]:.0f}-{BAND[1]:.0%} after a short run"
    )
    if round(share, 2) <= BAND[1]:
        return [f"{sentence}, so more width would mostly go unused.", *sentences]
    wider = [
        forecast.difference(variant, choice).expected
        for variant in forecast.errors
        if (variant.resolution, variant.cut) == (choice.resolution, choice.cut)
        and variant.width > choice.width
    ]
    if wider:
        sentence += f", but a wider one should gain only {max(0, *wider):.1f} points."
    else:
        sentence += f", so a {'larger budget' if space.budgeted else 'wider one'} may do better."
    return [sentence, *sentences]


def _cut(forecast: Forecast, choice: Variant) -> list[str]:
    """Why the network ends here, and why not at the next place before."""
    space = forecast.space
    earlier = max(space.cuts_before(choice.cut), key=space.depth, default=None)
    sentences = []
    if choice.cut:
        sentences.append(
            f"The network ends after {choice.cut}.{_at_cut(forecast, choice, choice.cut)}"
        )
    shorter = [v for v in forecast.errors if (v.cut, v.resolution) == (earlier, choice.resolution)]
    shorter = [v for v in shorter if space.budgeted or v.width == choice.width]
    if earlier and shorter:
        best = max(forecast.difference(variant, choice).expected for variant in shorter)
        effect = f"lose {-best:.1f} points" if best < -0.05 else "gain nothing"
        lead = "Ending still earlier," if choice.cut else "The network stays whole. Ending it"
        sentences.append(f"{lead} after {earlier}{',' * bool(choice.cut)} should {effect}.")
    return sentences


def _at_cut(forecast: Forecast, choice: Variant, cut: str) -> str:
    evidence = forecast.evidence
    run, text = evidence.fullest_run(choice.resolution), ""
    before, after = evidence.around(run, cut)
    if before and after and after < before:
        text += (
            f" The layers after it used {after:.0%} of their width, against {before:.0%} before."
        )
    probes = {probe.cut: probe.balanced_accuracy for probe in run.probes}
    if cut in probes:
        text += (
            f" A linear classifier scored {probes[cut]:.1%} there and {probes[None]:.1%} at the "
            "end, a gap that narrows when the network is trained to end there."
        )
    return text
