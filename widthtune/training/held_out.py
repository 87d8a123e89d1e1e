"""Which images a model was validated on, so that they can be found when the data has changed."""

from dataclasses import dataclass

from widthtune.data.images import Images
from widthtune.data.sides import plan_sides
from widthtune.data.source import Source


@dataclass(frozen=True)
class HeldOut:
    files: tuple[str, ...]  # as the data names them: paths within its folder, or rows
    fingerprints: tuple[str, ...]  # of their content, in hexadecimal

    @classmethod
    def of(cls, source: Source, images: Images, format_1: bool) -> HeldOut:
        """`images` were prepared from all of `source`, not from a sample."""
        plan, rows = plan_sides(source, None, format_1), images.val.rows
        return cls(
            tuple(plan.items[row].name for row in plan.rows[rows]),
            tuple(f"{number:016x}" for number in images.fingerprints[rows].tolist()),
        )
