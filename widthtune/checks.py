"""Checks of settings. Each takes a name and a value, and raises or returns the value made plain."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import pairwise
from numbers import Real
from typing import Any

from widthtune.errors import WidthtuneError
from widthtune.quantities import numbers, quantity, whole
from widthtune.shapes import LARGEST, SMALLEST, Size, compact, same_shape, side_of, size_text

Check = Callable[[str, Any], Any]

WHOLE = "none"  # among --cuts
MOST_LISTED = 32
_SIDES = range(SMALLEST, LARGEST + 1)
_TIMES = r"\s*[x×]\s*"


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


def resolution(value: Any) -> Size:
    """From a number, a pair of height and width, or text such as `128` or `32x256`."""
    sides = [*value] if isinstance(value, Iterable) else [value]
    if isinstance(value, str):
        sides = re.split(_TIMES, value.lower().replace("px", "").strip())
    with suppress(ValueError, TypeError, OverflowError):
        if len(sides) in (1, 2) and all(float(side) in _SIDES for side in sides):
            return compact((int(float(sides[0])), int(float(sides[-1]))))
    raise WidthtuneError(
        f"A resolution is a whole number of pixels from {SMALLEST} to {LARGEST}, or a height and "
        f"a width such as 32x256; not {value!r}."
    )


def resolutions(name: str, value: Any) -> tuple[Size, ...]:
    """The smallest first. A search decodes the images once, so all must have one shape."""
    items = value if isinstance(value, Iterable) else [value]
    if isinstance(value, str):
        items = re.findall(r"[^,;\s]+", re.sub(_TIMES, "x", value.lower().replace("px", "")))
    sizes = _few(name, sorted(set(map(resolution, items)), key=side_of))
    for size, larger in pairwise(sizes):
        if not same_shape(size, sizes[-1]) or side_of(size) == side_of(larger):
            raise WidthtuneError(
                f"{size_text(size)} and {size_text(sizes[-1])} differ in shape, and one search "
                f"compares sizes of one shape. Give {name} such as 16x128,32x256, and run a search "
                "for each shape."
            )
    return sizes


def cut_name(value: Any) -> str | None:
    """None for the whole network, however that is written."""
    if value is not None and not isinstance(value, str):
        raise WidthtuneError(f"A cut is a module's name, such as layer3, or none; not {value!r}.")
    return None if value is None or value.strip().lower() in (WHOLE, "") else value.strip()


def cuts(name: str, value: Any) -> tuple[str | None, ...]:
    listed = value if isinstance(value, Iterable) else [value]
    items = re.findall(r"[^,;\s]+", value) if isinstance(value, str) else listed
    return _few(name, sorted(set(map(cut_name, items)), key=lambda cut: cut or ""))
