"""Put a choice into sentences: why this resolution, this width and this end."""

from itertools import pairwise

from widthtune.forecast.decision import choose, tolerance
from widthtune.forecast.evidence import accuracy, differ
from widthtune.forecast.model import Forecast
from widthtune.forecast.plan import next_runs
from widthtune.forecast.space import Space
from widthtune.models.variant import Variant
from widthtune.saturation.profile import BAND
from widthtune.scores import Metric
from widthtune.shapes import scaled, size_text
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
    reasons += _resolution(forecast, choice) + _width(forecast, choice) + _cut(forecast, choice)
    if choice not in evidence.trained and not next_runs(forecast):
        reasons.append("This size got no short run, as one was unlikely to change the advice.")
    return reasons


def rule(space: Space) -> str:
    if space.budgeted:
        return "Of the sizes found to fit the budget, none is expected to be more accurate."
    points = points_text(tolerance(space), space.metric)
    return (
        f"It is the cheapest size expected to end safely within {points} of the best (--tolerance)."
    )


def points_text(points: float, metric: Metric) -> str:
    meaning = "" if metric.in_percent else f" ({points / 100:g} in {metric.word})"
    return f"{points:g} point{'s' * (points != 1)}{meaning}"


def _change(before: Trial, after: Trial, metric: Metric) -> str:
    points = 100 * (accuracy(after) - accuracy(before))
    moved = f"{metric.text(before.score)} to {metric.text(after.score)}"
    if not differ(before, after):
        return f"left {metric.word} within noise ({moved})"
    verb = "raised" if points > 0 else "lowered"
    return f"{verb} {metric.word} by {abs(points):.1f} points ({moved})"


def _resolution(forecast: Forecast, choice: Variant) -> list[str]:
    evidence, space, sentences = forecast.evidence, forecast.space, []
    if len(space.resolutions) == 1:
        return [f"{choice.pixels} is the only resolution considered."]
    firsts = {run.side: run for run in reversed(evidence.runs)}
    for low, high in pairwise(firsts[side] for side in sorted(firsts)):
        side, alike = low.side, (low.width, low.cut) == (high.width, high.cut)
        start, end = (r.run.pixels if alike else r.variant.label for r in (low, high))
        size = size_text(low.resolution)
        sentence = f"Going from {start} to {end} {_change(low, high, space.metric)}."
        if side >= choice.side:
            if differ(low, high) and accuracy(high) > accuracy(low):
                sentence += (
                    " Within the budget, width buys more."
                    if space.budgeted
                    else " In full training that should be within the tolerance."
                )
        elif tail := evidence.deep_tail(low):
            sentence += (
                f" At {size} px the last layers are idle: from {tail.layer} on, each unit already "
                f"sees the whole {size} px image."
            )
        elif forecast.prior.large_field(side) and space.tails_apply:
            reach = size_text(space.field_size)
            sentence += f" The last layers reach over {reach} px, far beyond {size}."
        elif forecast.prior.large_field(side):
            held = size_text(scaled(low.resolution, (space.side + 1e-6) / side))
            sentence += f" The images hold {held} px, far more than {size}."
        if side < choice.side and not differ(low, high):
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
        f"Going from width {low.width:g} to {high.width:g} {_change(low, high, space.metric)}."
        for low, high in pairwise(sorted(row, key=lambda run: run.width))
    ]
    share = forecast.mean_saturation(choice)
    if not (evidence.band_applies and share):
        return [
            *sentences,
            "For this kind of network or run, how much of each layer is used does not tell the "
            f"right width. So it rests on short-run {space.metric.word}, and on what widening "
            "usually gains.",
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
    run, text = evidence.fullest_run(choice.side), ""
    before, after = evidence.around(run, cut)
    if before and after and after < before:
        text += (
            f" The layers after it used {after:.0%} of their width, against {before:.0%} before."
        )
    probes = {probe.cut: probe.score for probe in run.probes}
    if cut in probes:
        there, end = map(forecast.space.metric.text, (probes[cut], probes[None]))
        text += (
            f" A linear {'classifier' if run.accuracy is not None else 'fit'} scored {there} there "
            f"and {end} at the end, a gap that narrows when the network is trained to end there."
        )
    return text
