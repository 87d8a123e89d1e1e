"""Settle what is trained on and what is validated on: before decoding, and again after it."""

from collections.abc import Sequence
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np

from widthtune.data.decoding import Decoded
from widthtune.data.format_1 import seeded_hold_out
from widthtune.data.groups import eldest, joined, numbered, whole_classes
from widthtune.data.source import Item, Source
from widthtune.data.splits import draws, hold_out, stratified_sample
from widthtune.data.strata import even_sample, hold_out_by_strata, strata
from widthtune.errors import WidthtuneError, some

_NONE = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Plan:
    """What can be told from names alone."""

    name: str
    items: Sequence[Item]
    labels: np.ndarray  # numbered in the order of their names
    val: np.ndarray  # True for each item that validates
    rows: np.ndarray  # the items to decode
    own: bool  # the split is the user's
    draw: np.ndarray | None  # None if the sides are final
    strata: np.ndarray | None  # for tags and numbers

    @property
    def classes(self) -> bool:
        return self.strata is None


@dataclass(frozen=True)
class Sides:
    val: np.ndarray  # for each item
    # For each decoded row:
    scored: np.ndarray
    copies: np.ndarray  # a number that equal images share
    alike: np.ndarray  # one that near copies share
    notes: tuple[str, ...]


def _respelled(val: Sequence[Item], train: Sequence[Item]) -> Sequence[Item]:
    """Validation's `cat` is training's `Cat`, unless training has both."""
    names = {item.label for item in train}
    loose = {normalize("NFC", name).casefold(): name for name in sorted(names)}
    return [
        item
        if item.label in names
        else item._replace(label=loose.get(normalize("NFC", item.label).casefold(), item.label))
        for item in val
    ]


def _hold_out(labels: np.ndarray, strata: np.ndarray | None, *groups: np.ndarray) -> np.ndarray:
    if strata is None:
        return hold_out(labels, *groups)
    return hold_out_by_strata(labels, strata, *groups)


def plan_sides(source: Source, most: tuple[int, int] | None, format_1: bool) -> Plan:
    classes = source.target == "class"
    items = [*source.train, *_respelled(source.val, source.train)]
    numbers = {name: n for n, name in enumerate(sorted({item.label for item in items}))}
    labels, draw, ranks = np.array([numbers[item.label] for item in items], np.int64), None, None
    layers = None if classes else strata(items, source.target, source.classes)
    val = np.arange(len(items)) >= len(source.train)
    if not source.val and format_1:
        val = seeded_hold_out(labels)
    elif not source.val:
        named = items if classes else [item._replace(label="") for item in items]
        draw, ranks = draws(named, files=source.cache)
        if most:
            groups = joined(items, _NONE, _NONE)
            free = np.zeros(groups.max() + 1, bool)
            val = _hold_out(labels, layers, groups, draw[eldest(items, groups)], free)[groups]
    parts = [np.flatnonzero(~val), np.flatnonzero(val)]
    if most:
        sample, kinds = (stratified_sample, labels) if layers is None else (even_sample, layers)
        parts = [
            part[sample(kinds[part], size, None if ranks is None else ranks[part])]
            for part, size in zip(parts, most, strict=True)
        ]
    rows = np.concatenate(parts)
    # In the source's order, our hold-out shares its decoded images with a run that samples none.
    rows = rows if draw is None else np.sort(rows)
    return Plan(source.name, items, labels, val, rows, bool(source.val), draw, layers)


def settle(plan: Plan, decoded: Decoded, trained_on: np.ndarray | None) -> Sides:
    items, rows, readable = plan.items, plan.rows, decoded.faults == ""
    # Where there are no classes, the set is treated as one.
    labels, notes = plan.labels[rows] * plan.classes, []
    # Where the sides are final, what counts is whether the model would be given the same bytes.
    equal = decoded.digests.view("V16")[:, 0] if plan.draw is None else decoded.fingerprints
    copies = numbered(equal)
    merged, sets = whole_classes(labels[readable], decoded.alike[readable])
    alike = np.where(np.isin(decoded.alike, sets), -1 - copies, decoded.alike)
    groups = joined(items, rows[readable], alike[readable])
    seen = readable & np.isin(decoded.fingerprints, _NONE if trained_on is None else trained_on)
    barred = np.bincount(groups[rows[seen]], minlength=groups.max() + 1) > 0

    val = plan.val
    if plan.draw is not None:
        counted = np.delete(np.arange(len(items)), rows[~readable])
        draw = plan.draw[eldest(items, groups)]
        layers = None if plan.strata is None else plan.strata[counted]
        val = _hold_out(plan.labels[counted], layers, groups[counted], draw, barred)[groups]
    trains = readable & ~val[rows]
    scored = readable & val[rows] & np.isin(labels, labels[trains])
    scored &= _first_of_one_label(copies, plan.labels[rows], trains)

    if not plan.own:
        whole = "each class" if plan.classes else "the data"
        notes.append(f"There is no validation split, so part of {whole} is held out.")
    elif straddling := _straddling(items, val):
        notes.append(
            f"Groups on both sides of your split, which flatters accuracy: {some(straddling)}."
        )
    if len(merged) and len(np.unique(alike[readable])) > len(np.unique(decoded.alike[readable])):
        names = sorted({items[row].label for row in rows[np.isin(labels, merged)]})
        notes.append(
            f"Nearly all images of {some(names) if plan.classes else plan.name} look alike, so "
            "none are taken for near copies. If they show one object or scene, accuracy is "
            "flattered: validate on other images, with --val."
        )
    related = barred[groups[rows]]
    # If every image has a relative in training, the user's split was meant that way.
    if (familiar := scored & (related if (scored & ~related).any() else seen)).any():
        notes.append(
            f"Left out of validation, as the model was trained on them or their like: "
            f"{familiar.sum():,} of {scored.sum():,} images."
        )
    if not (scored & ~familiar).any():
        raise _nothing_to_score(plan, seen, copies[readable], groups, labels[trains])
    return Sides(val, scored & ~familiar, copies, alike, tuple(notes))


def _first_of_one_label(copies: np.ndarray, labels: np.ndarray, trains: np.ndarray) -> np.ndarray:
    """False for a copy of an earlier or a training image, and for an image with two labels."""
    first = np.unique(copies, return_index=True)[1][copies]
    spoilt = copies[trains | (labels != labels[first])]
    return (first == np.arange(len(copies))) & ~np.isin(copies, spoilt)


def _straddling(items: Sequence[Item], val: np.ndarray) -> list[str]:
    trained, held = (
        {items[row].group for row in np.flatnonzero(side).tolist()} for side in (~val, val)
    )
    return sorted(group for group in trained & held if group is not None)


def _nothing_to_score(
    plan: Plan, seen: np.ndarray, copies: np.ndarray, groups: np.ndarray, trained: np.ndarray
) -> WidthtuneError:
    start = f"{plan.name} has no image left to validate on"
    if seen.any():
        return WidthtuneError(
            f"{start}: the model was trained on them, or on their copies or groups. Give other "
            "images with --val."
        )
    if plan.classes and plan.own and not np.isin(plan.labels[plan.val], trained).any():
        names = sorted({plan.items[row].label for row in np.flatnonzero(plan.val).tolist()})
        return WidthtuneError(
            f"{start}: validation's classes ({some(names)}) are not among training's. Give "
            "them the same names."
        )
    if len(np.unique(copies)) < len(copies):
        cause = "its images are copies of one another, or lie under two labels"
    elif groups.max() + 1 < len(groups):
        named = any(item.group is not None for item in plan.items)
        whole = "each class" if plan.classes else "it"
        cause = f"{whole} is one {'group' if named else 'set of near copies'}, kept on one side"
    else:
        return WidthtuneError(
            f"{plan.name} has too little data: no image is left to validate on. "
            f"{'Each class' if plan.classes else 'It'} needs at least two readable images."
        )
    return WidthtuneError(f"{start}: {cause}. Add different images, or give some with --val.")
