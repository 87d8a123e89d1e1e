"""Whether a column's labels are classes, tags or numbers, and which spellings are one class."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from unicodedata import normalize

from widthtune.data.labels import canonical, is_missing
from widthtune.data.source import Kind
from widthtune.data.tables.amounts import is_amount
from widthtune.data.words import words
from widthtune.errors import WidthtuneError, some

FEW_VALUES = 10  # so few numbers may be grades, if they repeat
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d+)*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_AMOUNT = re.compile(rf"[$€£]?{_NUMBER.pattern} ?(%|°c?|[$€£]|[kmc]?[gml])?", re.IGNORECASE)
_ID_WORDS = {"label", "class", "category", "id", "species", "breed", "code", "index", "idx"}
_MEASURES = {
    *("age", "boneage", "weight", "mass", "height", "length", "width", "size", "area", "count"),
    *("price", "score", "angle", "distance", "temperature", "speed", "percent", "year", "years"),
    *("num", "n", "amount", "volume", "depth", "diameter", "yield", "bmi", "months", "days"),
}
_NO_LIST = re.compile(r"(\d+),\1|.*,0\d+|.*\d[ ']0\d\d.*|-.*")
_FRACTION = re.compile(r"[\[(]\s*-?\d+\.\d*[1-9]")  # that begins a list
SEPARATORS = (r"\s*(?:[|;,+&]|/(?!\d))\s*", r"\s+")


def is_number(label: str) -> bool:
    return bool(_NUMBER.fullmatch(label))


def kind_of(heading: str, counts: Counter[str]) -> Kind:
    """What the labels of one column are, unless the user says."""
    called = words(heading) == ["tags"] and any(re.search("[|;,]", label) for label in counts)
    if called or any(combined(counts, separator) for separator in SEPARATORS):
        return "number" if _only_look_listed(heading, counts) else "tags"
    with_units = (
        _are_ids(counts) and all(map(is_amount, counts)) and not all(map(str.isalnum, counts))
    )
    return "number" if with_units or are_measurements(heading, counts) else "class"


def _only_look_listed(heading: str, labels: Collection[str]) -> bool:
    """`2,5` beside `2` and `5` may be a number. No list repeats a tag, or pads it with a zero."""
    if not all(map(is_amount, labels)):
        return any(map(_FRACTION.match, labels))
    halves = {label.partition(",")[2] for label in labels} == {"", "5"}
    return halves or bool(_MEASURES & set(words(heading))) or any(map(_NO_LIST.fullmatch, labels))


def _are_ids(counts: Counter[str]) -> bool:
    return len(counts) > max(2 * FEW_VALUES, 0.9 * counts.total())


def guessed(target: Kind) -> str:
    """The note for labels that were taken for tags or numbers unasked."""
    read, other = ("tags", "number") if target == "tags" else ("numbers", "tags")
    return (
        f"The labels are read as {read}; --target class or --target {other} reads them otherwise."
    )


def check_classes(where: str, counts: Counter[str]) -> list[str]:
    """Refuse labels that are ids, and note those that may be measurements."""
    if _are_ids(counts):
        raise WidthtuneError(
            f"{where} has ids or free text, such as {next(iter(counts))!r}: {len(counts):,} "
            f"different ones in {counts.total():,} rows. If another column has the labels, name it "
            "with --label; if these are labels, pass --target class, tags or number."
        )
    if len(counts) > FEW_VALUES and all(map(str.isdecimal, counts)) and not _counted_up(counts):
        return [f"{where} has whole numbers, which are taken for classes; see --target number."]
    return []


def _counted_up(numbers: Collection[str]) -> bool:
    values = [int(number) for number in numbers]
    return min(values) in (0, 1) and max(values) < 1.25 * len(values)


def are_measurements(heading: str, counts: Counter[str]) -> bool:
    numbers = [label for label in counts if _AMOUNT.fullmatch(label)]
    if len(numbers) < 0.8 * len(counts) or len(numbers) < 3:
        return False
    repeats, said = counts.total() / len(counts), set(words(heading))
    if not all(label.lstrip("+-").isdecimal() for label in numbers):
        return len(numbers) > FEW_VALUES or repeats < 3
    if len(numbers) <= FEW_VALUES:
        return False
    if said & _MEASURES and not said & _ID_WORDS:
        return True
    # Classes that were collected have several images each; the ends of a range have one or two.
    thin = repeats < 2 if said & _ID_WORDS else min(counts.values()) < 3
    return thin and not _counted_up(numbers)


def combined(labels: Iterable[str], separator: str) -> bool:
    """Whether they are made of parts that combine freely, unlike those of `golden retriever`."""
    parts = {
        label: [p.strip("'\" ") for p in re.split(separator, label.casefold().strip("[]{}()"))]
        for label in labels
    }
    several = [label for label in parts if len(parts[label]) > 1]
    alone = {found[0] for found in parts.values() if len(found) == 1}
    first = {parts[label][0] for label in several}
    later = {part for label in several for part in parts[label][1:]}
    known = [label for label in several if alone.issuperset(parts[label])]
    if _optional_parts([frozenset(parts[label]) for label in several]):
        return True
    if len(known) < len(several) and all(map(_AMOUNT.fullmatch, several)):
        return False  # decimal commas
    if known and 2 * len(known) >= len(several):
        return True
    distinct = len(first | later | alone)
    shuffled = len(several) > 2 and len(parts) >= distinct and 4 * len(first & later) >= distinct
    listed = any("|" in label or ";" in label or label[0] in "[{" for label in several)
    return shuffled or (listed and not later.isdisjoint(alone | first))


def _optional_parts(labels: Sequence[frozenset[str]]) -> bool:
    """Long lists in a fixed order, as of what a street shows: many are another less one part."""
    whole = set(labels)
    optional = [{part for part in label if label - {part} in whole} for label in whole]
    many = len(whole) > len(set().union(*whole))  # unlike `apple leaf` and `apple rust leaf`
    return many and 3 * sum(map(bool, optional)) >= len(whole) and len(set().union(*optional)) > 2


def missing_among(labels: Iterable[str]) -> set[str]:
    """-1 marks a row as unlabelled, except where the two classes are -1 and 1."""
    names = {label: canonical(label) for label in labels}
    missing = {label for label in names if is_missing(label)}
    if {names[label].lstrip("+") for label in names.keys() - missing} == {"1"}:
        return {label for label in missing if names[label] != "-1"}
    return missing


def spellings(counts: Counter[str], as_typed: bool) -> tuple[dict[str, str], list[str]]:
    """Each label's class, and notes. `Cat` and `cat.` are one class; `AA` and `Aa` are two."""
    alike = defaultdict(list)
    for label, _ in counts.most_common():
        alike[label if as_typed else _loose(label)].append(label)
    names: dict[str, str] = {}
    merged: list[str] = []
    apart: list[str] = []
    for labels in alike.values():
        forms = {_tidy(label) for label in labels}
        one = len(forms) == 1 or (len(alike) > 1 and all(map(_is_ordinary, forms)))
        names |= {label: labels[0] if one else label for label in labels}
        if len({normalize("NFC", label) for label in labels}) > 1:
            (merged if one else apart).append(" / ".join(labels))
    notes = []
    if merged:
        notes.append(f"Read as one class each: {some(merged)}. --target class keeps them apart.")
    if apart:
        notes.append(f"Classes that differ only in letter case are kept apart: {some(apart)}.")
    return names, notes


def _tidy(label: str) -> str:
    text = " ".join(normalize("NFKC", label).split())
    return (text.lstrip("0") or "0") if text.isdecimal() else text.rstrip(".") or text


def _loose(label: str) -> str:
    return _tidy(label).casefold()


def _is_ordinary(form: str) -> bool:
    """Whether its capitals are those of a word, and not of a code such as `Aa` or `AaBb`."""
    usual = form in (form.lower(), form.upper(), form.title(), form.capitalize())
    return usual and len(form) > 2 and len(set(form.casefold())) > 1
