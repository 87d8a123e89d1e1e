"""Which member of a model family to build."""

from dataclasses import dataclass, field, fields
from typing import Any

from widthtune.shapes import Size, height_width, side_of, size_text


@dataclass(frozen=True)
class Variant:
    """Runs, options and saved models extend it, so a new axis reaches them and their files."""

    width: float
    resolution: Size  # a whole number for a square, or else height and width
    cut: str | None = field(default=None, kw_only=True)  # the module after which it ends
    model: str = field(default="", kw_only=True)  # its name, where that is known

    def axes(self) -> dict[str, Any]:
        return {axis.name: getattr(self, axis.name) for axis in fields(Variant)}

    @property
    def variant(self) -> Variant:
        """Without what a subclass adds, to compare or to use as a key."""
        return Variant(**self.axes())

    @property
    def input(self) -> list[int]:
        """Height and width."""
        return [*height_width(self.resolution)]

    @property
    def side(self) -> float:
        """Of a square with as many pixels."""
        return side_of(self.resolution)

    @property
    def pixels(self) -> str:
        return f"{size_text(self.resolution)} px"

    @property
    def label(self) -> str:
        ending = f", cut after {self.cut}" if self.cut else ""
        return f"width {self.width:g} at {self.pixels}{ending}"

    def name_beside(self, other: Variant) -> str:
        """With the model, if that differs."""
        return self.label if self.model == other.model else f"{self.model} with {self.label}"
