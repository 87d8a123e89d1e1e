"""What every terminal report is made of. Nothing here reads markup, so names stay as typed."""

import io
import re
from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.padding import Padding
from rich.segment import Segment
from rich.style import Style
from rich.table import Table
from rich.text import Text


def console(**options: Any) -> Console:
    return Console(markup=False, emoji=False, highlight=False, **options)


def as_text(renderable: RenderableType, width: int = 80) -> str:
    console(file=(buffer := io.StringIO()), width=width, color_system=None).print(
        renderable, crop=False
    )
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def literal(text: object, style: str = "") -> Text:
    """Control characters in a file's name would otherwise be obeyed by the terminal."""
    unsafe = r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]"
    return Text(re.sub(unsafe, lambda found: ascii(found[0])[1:-1], str(text)), style)


def section(title: str, *parts: RenderableType, style: str = "bold") -> Group:
    return Group(
        "", literal(title, style), *(Padding(part, (0, 0, 0, 2), expand=False) for part in parts)
    )


def bullets(sentences: Iterable[str]) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column()
    grid.add_column(overflow="fold")
    for sentence in sentences:
        grid.add_row("-", literal(sentence))
    return grid


def table(*headings: str, left: Iterable[int] = ()) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for column, heading in enumerate(headings):
        made.add_column(heading, justify="left" if column in left else "right", overflow="fold")
    return made


def percent(share: float | None, digits: int = 0) -> str:
    return "-" if share is None else f"{share:.{digits}%}"


def amount(value: float | None) -> str:
    """A number in the user's units."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"


class Command:
    """A line to copy. It is never wrapped, since a break would end up in the shell."""

    def __init__(self, line: str) -> None:
        self.line = literal(line).plain

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Segment(f"  {self.line}", Style(color="cyan"))
        yield Segment.line()
