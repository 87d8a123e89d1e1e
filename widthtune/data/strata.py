"""What takes the place of classes when images with tags or numbers are split and sampled."""

from collections import Counter
from collections.abc import Sequence
from math import nan

import numpy as np

from widthtune.data.groups import numbered
from widthtune.data.source import Item, Kind
from widthtune.data.splits import HELD_OUT, MOST_HELD_OUT, hold_out, members_of

RARE = 5  # a tag on fewer images needs them all for training
MOST_BINS, BIN_SIZE = 10, 20
SAMPLED_FIRST = 10


def strata(items: Sequence[Item], target: Kind, names: Sequence[str]) -> np.ndarray:
    """Each image's rarest tag, or the bin of its first number, as numbers from 0."""
    return _rarest_tags(items) if target == "tags" else _bins(items, names)


def _rarest_tags(items: Sequence[Item]) -> np.ndarray:
    tags = [[tag for tag, mark in item.values.items() if mark == 1] for item in items]
    counts = Counter(tag for found in tags for tag in found)
    rarest = (min(((counts[tag], tag) for tag in found), default=(RARE, "")) for found in tags)
    # A stratum of one image is never held out.
    return numbered([tag if count >= RARE else row for row, (count, tag) in enumerate(rarest)])


def _bins(items: Sequence[Item], names: Sequence[str]) -> np.ndarray:
    for name in names:
        values = np.array([item.values.get(name, nan) for item in items])
        if len(np.unique(known := values[~np.isnan(values)])) > 1:
            count = int(np.clip(len(known) // BIN_SIZE, 1, MOST_BINS))
            edges = np.quantile(known, np.arange(1, count) / count)
            return numbered(np.where(np.isnan(values), -1, np.searchsorted(edges, values)))
    return np.zeros(len(items), np.int64)


def hold_out_by_strata(
    labels: np.ndarray, strata: np.ndarray, groups: np.ndarray, draw: np.ndarray, barred: np.ndarray
) -> np.ndarray:
    """As `hold_out`. Images with equal tags or numbers share a number in `labels`."""
    val = hold_out(strata, groups, draw, barred)
    # With a few large groups or many rare tags, serving each stratum costs the share as a whole.
    due = HELD_OUT * len(groups)
    if not min(due, MOST_HELD_OUT) / 3 <= val[groups].sum() <= 1.75 * due:
        val = hold_out(np.zeros_like(strata), groups, draw, barred)
    if len(held := np.unique(labels[val[groups]])) == 1:  # a score compares images that differ
        others = np.unique(groups[(labels != held[0]) & ~barred[groups]])
        if len(others) > 2:
            val[others[draw.take(others).argmin()]] = True
    return val


def even_sample(strata: np.ndarray, most: int, ranks: np.ndarray | None) -> np.ndarray:
    """`most` positions: a few of each stratum, and the rest in the set's own proportions.

    Unlike balanced accuracy, average precision and R² change with those proportions.
    """
    ranks = np.random.default_rng(0).random(len(strata)) if ranks is None else ranks
    places = np.zeros(len(strata))
    for members in members_of(strata, ranks):
        places[members] = np.arange(len(members))
    return np.sort(np.lexsort((ranks, np.minimum(places, SAMPLED_FIRST)))[:most])
