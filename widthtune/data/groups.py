"""Join the images that belong on one side of a split: named groups, copies and near copies."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from widthtune.data.source import Item

MOST_ALIKE = 0.8
FEW_ALIKE = 10


def numbered(values: Sequence[object] | np.ndarray) -> np.ndarray:
    """0 for the first value and its equals, 1 for the next, and so on."""
    numbers: dict[object, int] = {}
    listed = values.tolist() if isinstance(values, np.ndarray) else values
    return np.array([numbers.setdefault(value, len(numbers)) for value in listed], np.int64)


def connected(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each of `count` things, a number that it shares with all that the pairs link it to."""
    links = coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    return connected_components(links, directed=False)[1].astype(np.int64)


def joined(items: Sequence[Item], rows: np.ndarray, alike: np.ndarray) -> np.ndarray:
    """Each item's group, where those at `rows` that share a number in `alike` are one."""
    named = numbered([row if item.group is None else item.group for row, item in enumerate(items)])
    _, leaders, sets = np.unique(alike, return_index=True, return_inverse=True)
    own = named[rows]
    first = leaders[sets]
    return connected(named.max() + 1, own, own[first])[named]


def eldest(items: Sequence[Item], groups: np.ndarray) -> np.ndarray:
    """The row that speaks for each group. Copies and later frames have longer or later names."""
    order = sorted(range(len(items)), key=lambda row: (len(items[row].name), items[row].name))
    return np.array(order)[np.unique(groups[order], return_index=True)[1]]


def whole_classes(labels: np.ndarray, alike: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classes that are nearly all one set of near copies, and those sets."""
    (classes, sets), counts = np.unique(np.stack([labels, alike]), axis=1, return_counts=True)
    whole = (counts >= FEW_ALIKE) & (counts > MOST_ALIKE * np.bincount(labels)[classes])
    return classes[whole], sets[whole]
