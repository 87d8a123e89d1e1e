"""Progress on standard error: a bar in a terminal, an occasional line in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, TaskProgressColumn, TextColumn
from rich.progress import Progress as Bar

from widthtune.progress import Progress
from widthtune.quantities import seconds_text
from widthtune.report.text import console, literal

LOG_SECONDS = 30
BAR_COLUMNS = 30


@contextmanager
def live_progress(hidden: bool = False) -> Iterator[Progress]:
    screen = console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[left]}", markup=False),
    )
    current, began, first, logged = "", 0.0, 0.0, 0.0

    def show(label: str, done: float, total: float) -> None:
        nonlocal current, began, first, logged
        now, job = time.monotonic(), label.partition(":")[0]  # a search is one job, of many trials
        if job != current.partition(":")[0]:
            began, first = now, done
        left = ""
        if total > done > first and now - began > 2:
            seconds = (total - done) * (now - began) / (done - first)
            left = f"about {seconds_text(max(1, seconds))} left"
        if screen.is_terminal:
            crowded = len(label) > screen.width - BAR_COLUMNS  # the news comes after the colon
            bar.update(
                task,
                description=literal(label.rpartition(": ")[2] if crowded else label).plain,
                completed=done,
                total=total or done + 1,
                left=left,
            )
        elif label != current or now - logged > LOG_SECONDS:
            screen.print(literal(f"{label} ({left})" if left else label), soft_wrap=True)
            logged = now
        current = label

    with Bar(
        *columns,
        console=screen,
        transient=True,
        refresh_per_second=2,
        disable=hidden or not screen.is_terminal,
    ) as bar:
        task = bar.add_task("Starting", left="")
        yield show
