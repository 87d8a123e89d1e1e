"""Tags and numbers as arrays with a column for each name, and which of them can be scored."""

from collections.abc import Sequence
from dataclasses import replace
from math import nan

import numpy as np

from widthtune.data.source import Item, Source
from widthtune.data.summary import Spread, Summary
from widthtune.errors import WidthtuneError, some


def value_array(source: Source, items: Sequence[Item], names: Sequence[str]) -> np.ndarray:
    """Images × names. A tag is 1 or 0, and what is not known is NaN."""
    columns = {name.casefold(): at for at, name in enumerate(names)}
    columns |= {name: at for at, name in enumerate(names)}
    array = np.full((len(items), len(names)), 0 if source.target == "tags" else nan, np.float32)
    for row, item in enumerate(items):
        for name, value in item.values.items():
            if (at := columns.get(name, columns.get(name.casefold()))) is not None:
                array[row, at] = value
    return array


def varies(labels: np.ndarray) -> np.ndarray:
    """For each column, whether it has two different known values."""
    return np.fmin.reduce(labels, initial=np.inf) < np.fmax.reduce(labels, initial=-np.inf)


def known_names(source: Source, train: Sequence[Item]) -> list[str]:
    """Those that training says something of. One that is constant keeps its place."""
    known = ~np.isnan(value_array(source, train, source.classes)).all(0)
    return [name for name, kept in zip(source.classes, known, strict=True) if kept]


def with_values(
    summary: Summary,
    source: Source,
    counted: Sequence[Sequence[Item]],
    used: Sequence[np.ndarray],
) -> Summary:
    """Given each split's images, and the labels of those that were decoded. Raises if no use."""
    tags, names = source.target == "tags", np.array(summary.classes)
    learnt, scored = map(varies, used)
    if not learnt.any():
        raise WidthtuneError(
            f"In {source.name}, every training image has the same {some(source.classes)}, so "
            "there is nothing to learn. Name another column with --label."
        )
    if not (learnt & scored).any():
        raise WidthtuneError(
            f"In {source.name}, the validation images do not differ in {some(names[learnt])}, so "
            "nothing can be scored. Add images, or give some with --val, under the same names."
        )
    always, held = (np.nansum(labels, 0) > 0 for labels in used)
    strangers = {name.casefold(): name for item in counted[1] for name in item.values}
    for name in source.classes:
        strangers.pop(name.casefold(), None)
    reasons = {
        "Not known for any training image, so left out": set(source.classes) - set(names),
        "Only in validation, so left out": strangers.values(),
    }
    if tags:
        reasons |= {
            "On every training image, so not scored": names[~learnt & always],
            "On no training image, so not scored": names[~learnt & ~always],
            "On every validation image, so not scored": names[learnt & ~scored & held],
            "On no validation image, so trained on but not scored": names[learnt & ~scored & ~held],
        }
    else:
        reasons |= {
            "The same for every training image, so not scored": names[~learnt],
            "Missing or the same throughout validation, so not scored": names[learnt & ~scored],
        }
    notes = [f"{why}: {some(sorted(found), 20)}." for why, found in reasons.items() if len(found)]
    train, val = (value_array(source, items, summary.classes) for items in counted)
    if (gaps := np.isnan(train).sum(0) + np.isnan(val).sum(0)).any():
        counts = (f"{name} ({count:,})" for name, count in zip(names, gaps, strict=True) if count)
        notes.append(f"Missing values, which are neither trained on nor scored: {some(counts)}.")
    train_counts, val_counts = (
        tuple((labels == 1 if tags else ~np.isnan(labels)).sum(0).tolist())
        for labels in (train, val)
    )
    return replace(
        summary,
        target=source.target,
        train_counts=train_counts,
        val_counts=val_counts,
        totals=(len(train), len(val)),
        spreads=() if tags else tuple(map(Spread.of, train.T)),
        notes=(*summary.notes, *notes),
    )
