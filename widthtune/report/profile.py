"""A profile as bars, with the band and the tails marked."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import pairwise

from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table
from rich.text import Text

from widthtune.report.text import as_text, literal
from widthtune.saturation.profile import BAND, Profile

CELLS = 30


class Bars:
    """`columns` adds a heading and a text for each layer, such as its receptive field."""

    def __init__(
        self,
        profile: Profile,
        columns: Mapping[str, Mapping[str, str]] | None = None,
        band: tuple[float, float] | None = BAND,
        cut: tuple[str, Collection[str]] | None = None,  # its name, and the layers before it
    ) -> None:
        self.profile, self.band, self.cut = profile, band, cut
        self.columns = {heading: texts for heading, texts in (columns or {}).items() if texts}

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        profile = self.profile
        if profile.layers:
            yield self._grid("#" if options.ascii_only else "█")
        if profile.diverged:
            yield "The network has diverged, so there is no mean."
        reasons = defaultdict(list)
        for skipped in profile.skipped:
            reasons[skipped.reason.partition(":")[0]].append(skipped.name)
        if reasons:
            counts = (
                f"{names[0] if len(names) == 1 else f'{len(names)} layers'} ({reason})"
                for reason, names in reasons.items()
            )
            yield literal(f"Not counted: {', '.join(counts)}.", "dim")

    def _grid(self, block: str) -> Table:
        profile = self.profile
        cells = CELLS if len(self.columns) < 2 else 20
        edges = [0, *(round(edge * cells) for edge in self.band or ())]
        idle = {index for tail in profile.tails for index in range(tail.start, tail.stop)}

        def bar(share: float, style: str) -> Text:
            filled = round(share * cells)
            marks = [block] * filled + [" "] * (cells - filled)
            drawn = Text(style=style)
            for start, stop in pairwise(edges):
                drawn.append("".join(marks[start:stop])).append("|", "green")
            return drawn.append("".join(marks[edges[-1] :]))

        grid = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0), header_style="dim")
        grid.add_column("layer", overflow="fold")
        for heading in (*self.columns, "used", ""):
            grid.add_column(heading, justify="right", no_wrap=True)
        band = f"{self.band[0] * 100:.0f}-{self.band[1]:.0%} target" if self.band else ""
        grid.add_column(" " * edges[1] + band if band else "", no_wrap=True)
        grid.add_column("", no_wrap=True)
        for index, layer in enumerate(profile.layers):
            grid.add_row(
                literal(layer.name),
                *(texts.get(layer.name, "") for texts in self.columns.values()),
                f"{layer.dimension}/{layer.width}",
                f"{layer.saturation:.0%}",
                bar(layer.saturation, "yellow" if index in idle else "blue"),
                Text("idle" if index in idle else "", "yellow"),
            )
            if self.cut and index + 1 == sum(each.name in self.cut[1] for each in profile.layers):
                blanks = [""] * (3 + len(self.columns))
                grid.add_row(*blanks, literal(f"-- cut after {self.cut[0]} --", "bold red"))
        if not profile.diverged:
            blanks = [""] * (1 + len(self.columns))
            grid.add_row(
                "mean", *blanks, f"{profile.mean:.0%}", bar(profile.mean, ""), style="bold"
            )
        return grid


def profile_text(profile: Profile) -> str:
    return as_text(Bars(profile))
