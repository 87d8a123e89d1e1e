"""Numbers as people write them: with decimal commas, thousands set apart, or a unit."""

import re
from collections.abc import Callable, Iterable
from math import nan
from unicodedata import normalize

from widthtune.errors import WidthtuneError

LARGEST = 1e38  # that a float32 holds
MANY = 30
_AMOUNT = re.compile(
    r"(?P<sign>[+-]?)(?P<before>[$€£¥]?) ?(?P<digits>[+-]?[.,]?\d(?:[\d.,' ]*\d)?[.,]?)"
    r"(?P<power>e[+-]?\d+)? ?(?P<after>(?:[^\d.,\s+-][^\d]*[23]?)?)",
    re.IGNORECASE,
)
_ACCOUNTED = re.compile(r"^\((.+)\)$|^(.+)-$")  # negative numbers, as accounts have them
_WRITTEN = {
    decimal: re.compile(rf"[+-]?(\d*|[1-9]\d{{0,2}}([{apart}' ]\d{{3}})+)([{decimal}]\d*)?")
    for decimal, apart in (".,", ",.")
}


def says_nothing(cell: str) -> bool:
    """Where a number should be: empty, `NA`, `?` or a spreadsheet's `#DIV/0!`."""
    return cell.startswith("#") or not any(map(str.isdigit, cell))


def _readings(cell: str) -> tuple[dict[str, float], str]:
    """Its value under each decimal mark that it allows, and its unit."""
    text = normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-").replace("\u2019", "'")
    text = _ACCOUNTED.sub(r"-\1\2", text)
    if not (found := _AMOUNT.fullmatch(text)):
        return {}, ""
    digits, values = found["sign"] + found["digits"], {}
    for mark, pattern in _WRITTEN.items():
        if pattern.fullmatch(digits):
            plain = re.sub(rf"[^\d+{mark}-]", "", digits).replace(mark, ".")
            if abs(value := float(plain + (found["power"] or ""))) <= LARGEST:
                values[mark] = value
    return values, (found["before"] + found["after"]).casefold()


def is_amount(cell: str) -> bool:
    return bool(_readings(cell)[0])


def read_amounts(
    cells: Iterable[str], place: Callable[[str], str], semicolons: bool
) -> dict[str, float]:
    """Each cell of one column as a number, or NaN. `place` says where a cell is, for a message.

    Tables that are set apart by `semicolons` come from where the decimal mark is a comma.
    """
    amounts = dict.fromkeys(cells, nan)
    read = {cell: _readings(cell) for cell in amounts if not says_nothing(cell)}
    if odd := next((cell for cell, (values, _) in read.items() if not values), None):
        raise WidthtuneError(
            f"{place(odd)} has {odd!r}, which is no number. Write one there, or leave it empty."
        )
    units = {unit: cell for cell, (values, unit) in read.items() if any(values.values())}
    if len(units) > 1:
        *_, one, other = (units[unit] for unit in sorted(units))
        raise WidthtuneError(
            f"{place(other)} has {other!r} where others have {one!r}. Write them in one unit."
        )
    proven = {mark for values, _ in read.values() if len(values) == 1 for mark in values}
    unsure = [cell for cell, (values, _) in read.items() if len(set(values.values())) > 1]
    usual = "," if semicolons else "."
    # Beside 987, many like 65,739 are thousands: decimals without their last zeros vary in length.
    if not proven and MANY <= len(unsure) < len(read) and usual not in unsure[0]:
        proven = {usual}
    for cell, (values, _) in read.items():
        if len(set(values.values())) == 1:
            amounts[cell] = next(iter(values.values()))
        elif len(proven) == 1:
            amounts[cell] = values[min(proven)]
        elif not proven and usual in cell:
            amounts[cell] = values[usual]
        else:
            low, high = sorted(values.values())
            raise WidthtuneError(
                f"{place(cell)} has {cell!r}, which may be {low:g} or {high:g}. Write it as "
                f"{low:.4f} or {high:.0f}, and the others like it."
            )
    return amounts
