"""How long jobs say where they are, without knowing who listens."""

from collections.abc import Callable

Progress = Callable[[str, float, float], None]
"""Called with a label, the work done and the work in all (0 if unknown)."""


def silent(label: str, done: float, total: float) -> None:
    """The default listener."""
