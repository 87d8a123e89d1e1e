"""The one exception that widthtune raises on purpose, and the parts of its messages."""

import shlex
import subprocess
import sys
from collections.abc import Iterable


class WidthtuneError(Exception):
    """Something that the user can mend. The message names the cause and the remedy."""


def first_line(error: BaseException) -> str:
    """A foreign exception, short enough to quote inside a message."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".")[:200] if lines else type(error).__name__


def some(names: Iterable[str], most: int = 6) -> str:
    """The first few names, for a message."""
    listed = list(names)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more


def for_shell(*words: str) -> str:
    """Words of a command to copy, quoted as this system's shell wants them."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
