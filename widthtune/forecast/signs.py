"""What one run shows by itself: whether it learned, and whether its last layers are idle."""

from collections.abc import Mapping
from dataclasses import dataclass

from widthtune.models.receptive_field import ReceptiveField
from widthtune.saturation.profile import Profile
from widthtune.shapes import Size, height_width

DEEP_TAIL = 0.35


@dataclass(frozen=True)
class DeepTail:
    layer: str  # its first
    ratio: float


def deep_tail(
    profile: Profile, fields: Mapping[str, ReceptiveField], resolution: Size
) -> DeepTail | None:
    """A deep tail at the end, in layers that already see the whole image.

    Short runs show shallow tails that full training does not, as late layers learn last.
    """
    for tail in profile.tails:
        name = profile.layers[tail.start].name
        deep = tail.stop >= len(profile.layers) - 1 and tail.ratio <= DEEP_TAIL
        if deep and name in fields and _sees_all(fields[name], resolution):
            return DeepTail(name, tail.ratio)
    return None


def _sees_all(field: ReceptiveField, resolution: Size) -> bool:
    sides = zip(field.sides, height_width(resolution), strict=True)
    return all(along.largest >= side for along, side in sides)


def best_by_guessing(guessing: float, standard_error: float) -> float:
    """The score that luck alone can explain."""
    return guessing + max(3 * standard_error, 0.02)
