"""What has become of a search's data by the time that its advice is trained."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from widthtune.data.opening import local_path
from widthtune.data.summary import Summary
from widthtune.errors import WidthtuneError
from widthtune.training.saved import Trained
from widthtune.training.task import Task


def _gone(address: str | None) -> bool:
    return bool((path := local_path(address)) and not path.exists())


def still_there(task: Task) -> str | None:
    if _gone(task.data):
        raise WidthtuneError(f"The search's data is no longer in {task.data}. Give it as --data.")
    return task.data


def val_beside(data: Any, task: Task) -> str | None:
    """The search's validation images, which may have moved along with `data`."""
    if not (data is None or isinstance(data, str | os.PathLike)):
        return None  # Python objects can't be mixed with paths
    if task.val and task.data and _gone(task.val) and (new := local_path(data)):
        moved = Path(os.path.normpath(new / os.path.relpath(task.val, task.data)))
        return str(moved) if moved.exists() else task.val
    return task.val


def with_changes_noted(trained: Trained, task: Task, then: Summary) -> Trained:
    now = trained.data
    assert now
    counts = [summary.train + summary.val for summary in (then, now)]
    # Format 1 has only counts, and a search checks no more than its sample for faults and copies.
    slack = max(summary.duplicates + len(summary.skipped_files) for summary in (then, now))
    recounted = then.classes != now.classes or abs(counts[0] - counts[1]) > slack
    if not (trained.task.listing != task.listing if task.listing else recounted):
        return trained
    warning = (
        f"The data has changed since the search, which read {counts[0]:,} images in "
        f"{len(then.classes):,} {'classes' if then.target == 'class' else 'outputs'}; "
        f"this run read {counts[1]:,} in {len(now.classes):,}. "
        "Run `widthtune recommend` again to check the advised size."
    )
    return replace(trained, warnings=(warning, *trained.warnings))
