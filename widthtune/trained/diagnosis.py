"""Read one profile: is the model too narrow or too wide, and is its input the right size?"""

from collections.abc import Mapping
from math import exp
from typing import Literal

from widthtune.forecast.prior import narrowness
from widthtune.forecast.signs import DEEP_TAIL, best_by_guessing, deep_tail
from widthtune.models.receptive_field import ReceptiveField
from widthtune.saturation.profile import BAND, Profile
from widthtune.shapes import Size, size_text
from widthtune.training.metrics import Score

State = Literal["short run", "trained", "pretrained"]
Verdict = Literal["too narrow", "about right", "too wide", "unknown"]

# Where networks that read 20-30% after a short run end up in full, with a margin either side.
TRAINED_BAND = (0.35, 0.62)
TRAINED_KNEE, TRAINED_COST = 0.45, 1.2
SHORT_COST, FULL_ERROR = 0.9, 0.5  # full training leaves about half of a short run's errors
WORTH_WIDENING = 1.5  # points; above the tolerance of `recommend`, so that the two agree


def diagnose(
    profile: Profile,
    fields: Mapping[str, ReceptiveField],
    resolution: Size,
    state: State,
    score: Score | None,
    guessing: float,
    full_convolutions: bool,
) -> tuple[Verdict, tuple[str, ...]]:
    if profile.diverged:
        return "unknown", (
            "Its outputs are not finite: it has diverged. Train it at a lower rate.",
        )
    if not profile.layers:
        return "unknown", ("No layer could be measured. Give it more images.",)
    mean = f"Mean saturation is {profile.mean:.0%}"
    if score and score.value < best_by_guessing(guessing, score.error):
        return "unknown", (
            f"{mean}, but it does no better than guessing, and such a network reads high at any "
            "width. Check that the weights, the class order and the preprocessing belong together.",
        )
    verdict: Verdict = "unknown"
    if state == "pretrained" and not score:
        width = (
            f"{mean}. Weights trained on other data say little about the width that yours needs."
        )
    elif not score:
        width = f"{mean}."
    elif score.accuracy is None:
        width = f"{mean}. No band is known for tags or numbers; `recommend` compares widths."
    elif not (full_convolutions and fields):
        width = f"{mean}. No band is known for such a network; `recommend` compares widths."
    else:
        verdict, width = width_verdict(profile.mean, state == "short run", 1 - score.value)
    return verdict, (width, *_tails(profile, fields, resolution))


def band_for(short: bool) -> tuple[float, float]:
    return BAND if short else TRAINED_BAND


def width_verdict(mean: float, short: bool, errors: float) -> tuple[Verdict, str]:
    low, high = band_for(short)
    lead = (
        f"Mean saturation is {mean:.0%}; {'after a short run' if short else 'trained in full'}, a "
        f"well-sized network reads {100 * low:.0f}-{high:.0%}."
    )
    excess = SHORT_COST * narrowness(mean) if short else TRAINED_COST * (mean - TRAINED_KNEE)
    gain = 100 * errors * (FULL_ERROR if short else 1) * (1 - exp(-excess))
    if mean < low:
        return "too wide", f"{lead} A narrower one would probably do as well."
    if mean <= high:
        return "about right", lead
    if gain <= WORTH_WIDENING:
        return "about right", f"{lead} But at this accuracy a wider one has little to gain."
    return (
        "too narrow",
        f"{lead} If the budget allows, a wider one may gain about {gain:.0f} points.",
    )


def _tails(profile: Profile, fields: Mapping[str, ReceptiveField], resolution: Size) -> list[str]:
    sentences, deep = [], deep_tail(profile, fields, resolution)
    for tail in profile.tails:
        first, last = (profile.layers[index].name for index in (tail.start, tail.stop - 1))
        sentence = f"{first} to {last} form a tail, at {tail.ratio:.2f} of the others' saturation."
        if deep and deep.layer == first:
            sentence += (
                f" From {first} on, each unit already sees the whole {size_text(resolution)} px "
                "image: try a higher resolution."
            )
        elif tail.ratio > DEEP_TAIL:
            sentence += " It is shallow, and healthy networks show such tails too."
        elif tail.start == 0 and fields:
            sentence += " The input may be larger than this network needs: try a lower resolution."
        sentences.append(sentence)
    return sentences or ["There is no tail of idle layers."]
