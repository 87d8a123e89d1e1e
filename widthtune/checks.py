"""Checks of settings. Each takes a name and a value, and raises or returns the value made plain."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from numbers import Real
from typing import Any

from widthtune.errors import WidthtuneError
from widthtune.quantities import numbers, quantity, whole

Check = Callable[[str, Any], Any]

WHOLE = "none"  # among --cuts
MOST_LISTED = 32


def whole_number(least: int, most: int) -> Check:
    return partial(whole, least=least, most=most)


steps = whole_number(1, 1_000_000)


def amount(units: Mapping[str, float], example: str) -> Check:
    return partial(quantity, units=units, example=example)


def up_to(most: float, meaning: str) -> Check:
    def check(name: str, value: Any) -> float:
        if not isinstance(value, Real) or not 0 <= float(value) <= most:
            raise WidthtuneError(f"{name} is {meaning}, from 0 to {most:g}, not {value!r}.")
        return float(value)

    return check


def one_of(*words: str) -> Check:
    def check(name: str, value: Any) -> str:
        if value not in words:
            choices = f"{', '.join(words[:-1])} or {words[-1]}"
            raise WidthtuneError(f"{name} must be {choices}, not {value!r}.")
        return value

    return check


def _few(name: str, values: list[Any]) -> tuple[Any, ...]:
    if not 0 < len(values) <= MOST_LISTED:
        raise WidthtuneError(f"Give from 1 to {MOST_LISTED} {name}, not {len(values)}.")
    return tuple(values)


def widths(name: str, value: Any) -> tuple[float, ...]:
    return _few(name, numbers(name, value, "0.25,0.5,1"))


def resolutions(name: str, value: Any) -> tuple[int, ...]:
    return _few(name, [int(n) if n.is_integer() else n for n in numbers(name, value, "64,128")])


def cut_name(value: Any) -> str | None:
    """None for the whole network, however that is written."""
    if value is not None and not isinstance(value, str):
        raise WidthtuneError(f"A cut is a module's name, such as layer3, or none; not {value!r}.")
    return None if value is None or value.strip().lower() in (WHOLE, "") else value.strip()


def cuts(name: str, value: Any) -> tuple[str | None, ...]:
    listed = value if isinstance(value, Iterable) else [value]
    items = re.findall(r"[^,;\s]+", value) if isinstance(value, str) else listed
    return _few(name, sorted(set(map(cut_name, items)), key=lambda cut: cut or ""))
