"""Tables of sizes, as rows of text whose first is the heading."""

from rich.console import Group, RenderableType

from widthtune.report.text import literal

_ROOM = 78  # columns, after the indent
_LEFT = "", "Cut", "Idle layers"  # the columns of text


def filled(rows: list[list[str]]) -> list[list[str]]:
    """Without the columns that have a heading and nothing else."""
    return [*map(list, zip(*(c for c in zip(*rows, strict=True) if any(c[1:])), strict=True))]


def aligned(rows: list[list[str]], bold: list[bool]) -> RenderableType:
    """Tight, to fit 80 columns. So each model's name has a line of its own, and not a column."""
    names = [row[rows[0].index("Model")] if "Model" in rows[0] else "" for row in rows]
    rows = without(rows, "Model")
    widths, lines = _widths(rows), []
    for number, (row, strong) in enumerate(zip(rows, [True, *bold], strict=True)):
        if number and names[number] != names[number - 1]:
            lines.append(literal(names[number], "cyan"))
        cells = (
            cell.ljust(width) if name in _LEFT else cell.rjust(width)
            for cell, width, name in zip(row, widths, rows[0], strict=True)
        )
        gap = "  " if sum(widths) + 2 * len(widths) <= _ROOM else " "
        lines.append(literal(gap.join(cells).rstrip(), "bold" * strong))
    return Group(*lines)


def _widths(rows: list[list[str]]) -> list[int]:
    return [max(map(len, column)) for column in zip(*rows, strict=True)]


def without(rows: list[list[str]], *names: str) -> list[list[str]]:
    return [
        [cell for cell, name in zip(row, rows[0], strict=True) if name not in names] for row in rows
    ]


def fits(rows: list[list[str]]) -> bool:
    widths = _widths(without(rows, "Model"))
    return sum(widths) + len(widths) - 1 <= _ROOM
