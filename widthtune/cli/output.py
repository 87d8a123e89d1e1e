"""Results to standard output; progress and errors to standard error."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import typer
from rich.console import RenderableType

from widthtune.allocator import import_for_good
from widthtune.errors import WidthtuneError
from widthtune.progress import Progress
from widthtune.report.live import live_progress
from widthtune.report.text import console, literal


@contextmanager
def working(
    resumes: bool = True, bar: bool = True, needs: str | None = "timm"
) -> Iterator[Progress]:
    """Whatever the user's model prints meanwhile stays out of the result."""
    try:
        with redirect_stdout(sys.stderr), live_progress(hidden=not bar) as progress:
            if needs and needs not in sys.modules:
                import_for_good(needs)
            yield progress
    except WidthtuneError as error:
        console(stderr=True).print(literal("Error: ", "bold red") + literal(error), soft_wrap=True)
        raise typer.Exit(2) from None
    except KeyboardInterrupt as interrupt:
        again = " The same command takes up where this one stopped."
        console(stderr=True).print("Interrupted." + again * resumes)
        raise Stopped(getattr(interrupt, "result", None)) from None


class Stopped(typer.Exit):
    def __init__(self, result: Any) -> None:
        super().__init__(130)
        self.result = result


def show(report: Callable[[], RenderableType], record: Callable[[], Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(record(), allow_nan=False))
    else:
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        console().print(report(), crop=False)


def given(arguments: dict[str, Any], *without: str) -> dict[str, Any]:
    """The flags that were typed, so that defaults are set in one place: the Python API."""
    flags, ours = arguments | arguments["keywords"], ("as_json", "keywords", *without)
    return {name: value for name, value in flags.items() if value is not None and name not in ours}
