"""How much memory this process may use."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _cgroup_files() -> Iterator[Path]:
    """The limits of our group and of each group above it, any of which may bind.

    A container sees its own group as the root, whatever path it is told.
    """
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:  # cgroup v2
                yield CGROUPS / folder / "memory.max"
            elif "memory" in controllers.split(","):  # v1
                yield CGROUPS / "memory" / folder / "memory.limit_in_bytes"


def memory_limit() -> int:
    """In bytes: the machine's memory, or the container's or the batch job's if that is less."""
    limits = [psutil.virtual_memory().total]
    if hasattr(psutil, "RLIMIT_AS"):  # `ulimit -v`; it is -1 when there is none
        limits += [limit for limit in psutil.Process().rlimit(psutil.RLIMIT_AS) if limit > 0]
    for file in _cgroup_files():
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(file.read_text()))
    return min(limits)
