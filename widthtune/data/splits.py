"""Stratified choices of images. Their seed is fixed, so every run is scored on the same ones."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from widthtune.data.source import Item

HELD_OUT = 0.2
MOST_HELD_OUT = 10_000


def _shuffled_classes(items: Sequence[Item]) -> list[np.ndarray]:
    members = defaultdict(list)
    for position, item in enumerate(items):
        members[item.label].append(position)
    rng = np.random.default_rng(0)
    return [rng.permutation(members[label]) for label in sorted(members)]


def _pick(items: Sequence[Item], positions: list[np.ndarray]) -> list[Item]:
    return [items[position] for position in np.sort(np.concatenate(positions)).tolist()]


def hold_out(items: Sequence[Item]) -> tuple[list[Item], list[Item]]:
    """Training and validation images. A class of two or more has some in both."""
    share = min(HELD_OUT, MOST_HELD_OUT / len(items))
    train, val = [], []
    for members in _shuffled_classes(items):
        count = min(len(members) - 1, max(1, round(share * len(members))))
        val.append(members[:count])
        train.append(members[count:])
    return _pick(items, train), _pick(items, val)


def stratified_sample(items: Sequence[Item], most: int) -> Sequence[Item]:
    """About `most` images. Only the largest classes are cut, all to one size of at least one."""
    if len(items) <= most:
        return items
    classes = _shuffled_classes(items)
    counts = np.sort([len(members) for members in classes])
    quotas = (most - (counts.cumsum() - counts)) // np.arange(len(counts), 0, -1)
    quota = max(1, quotas[np.argmax(quotas < counts)])
    return _pick(items, [members[:quota] for members in classes])
