"""Numbers as people type and read them: 3M, 5ms, 1/4."""

import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from math import inf
from numbers import Integral, Real
from typing import Any

from widthtune.errors import WidthtuneError

COUNTS = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "b": 1e9, "t": 1e12}
BYTES = {f"{u}{i}b": b**n for n, u in enumerate("kmgt", 1) for i, b in (("", 1e3), ("i", 1024))}
BYTES |= {unit: BYTES[f"{unit}b"] for unit in "kmgt"}
SECONDS = {"us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}


def quantity(name: str, value: Any, units: Mapping[str, float], example: str) -> float | None:
    """A number above zero, in base units, from a number or from text with a unit."""
    if value is None:
        return None
    number = value
    if isinstance(value, str):
        text = re.sub(r"(?<=\d)[,_](?=\d{3}(\D|$))", "", value.strip().lower())
        parts = re.fullmatch(r"(\d*\.?\d+(?:e[+-]?\d+)?) *([a-zµ]*)", text)
        number = float(parts[1]) * units[parts[2]] if parts and parts[2] in units else None
    if not isinstance(number, Real) or not 0 < float(number) < inf:
        raise WidthtuneError(f"{name} must be an amount above 0 such as {example}, not {value!r}.")
    return float(number)


def whole(name: str, value: Any, least: int, most: int) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise WidthtuneError(
            f"{name} must be a whole number from {least} to {most:,}, not {value!r}."
        )
    return int(value)


def numbers(name: str, value: Any, example: str) -> list[float]:
    """A sorted list from a number, several, or text such as `1/4, 0.5`."""
    items = value if isinstance(value, Iterable) else [value]
    if isinstance(value, str):
        items = re.findall(r"[^,;\s]+", value.lower().replace("px", ""))
    try:
        if found := sorted(
            {float(Fraction(item) if isinstance(item, str) else item) for item in items}
        ):
            return found
    except ValueError, TypeError, ZeroDivisionError, OverflowError:
        pass
    raise WidthtuneError(f"{name} must be written like {example}, not {value!r}.")


def one_number(name: str, value: Any, example: str) -> float:
    number, *more = numbers(name, value, example)
    if more:
        raise WidthtuneError(f"{name} takes one number, such as {example}, not {value!r}.")
    return number


def count_text(count: float) -> str:
    """
    >>> count_text(2_798_314), count_text(999_700), count_text(12)
    ('2.8 M', '1 M', '12')
    """
    rounded = float(f"{count:.3g}")
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if rounded >= size:
            return f"{rounded / size:g} {unit}"
    return f"{rounded:g}"


def bytes_text(count: float) -> str:
    """
    >>> bytes_text(6_104_000), bytes_text(12)
    ('6.1 MB', '12 B')
    """
    return count_text(count) + ("B" if count >= 999.5 else " B")


def seconds_text(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1e3:.3g} ms"
    if seconds < 100:
        return f"{seconds:.{int(seconds < 10)}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
