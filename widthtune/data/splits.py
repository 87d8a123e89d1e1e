"""Which images are held out, and which are sampled.

Each image has a draw from 0 to 1 that follows from its own name, so what becomes of it does not
depend on what else is in the set.
"""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

from widthtune.data.source import Item

HELD_OUT = 0.2
MOST_HELD_OUT = 10_000
LEEWAY = 0.5  # how far a class's hold-out may stray from its share before images are moved


def _hashed(keys: Iterable[str]) -> np.ndarray:
    digests = (hashlib.sha256(key.encode(errors="surrogatepass")).digest()[:8] for key in keys)
    return np.frombuffer(b"".join(digests), "<u4").reshape(-1, 2) / 2**32


def _own_name(item: Item) -> str:
    """Its path below the class's folder, less the extension: that outlasts moving the files."""
    _, in_class, below = f"/{item.name}".rpartition(f"/{item.label}/")
    return (below if in_class else below.rpartition("/")[2]).rsplit(".", 1)[0]


def draws(items: Sequence[Item], files: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each image's draw for the hold-out, which a named group shares, and that for the sample."""
    keys, seen = [], set()
    for item in items:
        # An image in Python has no name but its row, and its stamp follows its content.
        key = _own_name(item) if files else str(item.stamp())
        keys.append(item.name if (item.label, key) in seen else key)
        seen.add((item.label, key))
    side, rank = _hashed(keys).T.copy()
    grouped = [row for row, item in enumerate(items) if item.group is not None]
    side[grouped] = _hashed(str(items[row].group) for row in grouped)[:, 0]
    return side, rank


def members_of(numbers: np.ndarray, order: np.ndarray | None = None) -> list[np.ndarray]:
    """The positions of 0, of 1 and so on, each list sorted by `order`."""
    positions = np.lexsort((numbers,) if order is None else (order, numbers))
    return np.split(positions, np.bincount(numbers).cumsum()[:-1])


def shuffled_classes(labels: np.ndarray) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.permutation(members) for members in members_of(labels)]


def stratified_sample(labels: np.ndarray, most: int, ranks: np.ndarray | None) -> np.ndarray:
    """About `most` positions: those of lowest rank, or a seeded choice.

    Only the largest classes are cut, all to one size of at least one.
    """
    if len(labels) <= most:
        return np.arange(len(labels))
    classes = shuffled_classes(labels) if ranks is None else members_of(labels, ranks)
    counts = np.sort([len(members) for members in classes])
    quotas = (most - (counts.cumsum() - counts)) // np.arange(len(counts), 0, -1)
    quota = max(1, quotas[np.argmax(quotas < counts)])
    return np.sort(np.concatenate([members[:quota] for members in classes]))


def hold_out(
    labels: np.ndarray, groups: np.ndarray, draw: np.ndarray, barred: np.ndarray
) -> np.ndarray:
    """Which groups validate, given each image's class and group, and each group's draw.

    Those whose draw is below the share do. Only a class that gets far too few or too many that
    way has groups moved, those nearest to the share first.
    """
    share = HELD_OUT
    while share * len(labels) > MOST_HELD_OUT:  # in steps, or every new image would move the line
        share /= 2
    sizes, rows_of = np.bincount(labels), members_of(groups)
    least = np.maximum(1, (sizes * share * (1 - LEEWAY)).round())
    most = np.minimum(sizes - 1, np.maximum(1, (sizes * share * (1 + LEEWAY)).round()))
    val = (draw < share) & ~barred
    held = np.bincount(labels[val[groups]], minlength=len(sizes))
    classes = members_of(labels, draw[groups])

    def groups_in(label: int) -> list[int]:
        return [group for group in dict.fromkeys(groups[classes[label]]) if not barred[group]]

    for label in np.flatnonzero(held > most).tolist():
        for group in reversed(groups_in(label)):
            if val[group] and held[label] > most[label]:
                val[group] = False
                np.subtract.at(held, labels[rows_of[group]], 1)
    # A class with nothing held out may take a larger group, but always keeps some to train on.
    for wanted, limit in ((least, most), (1, sizes // 2), (1, sizes - 1)):
        wanted = np.broadcast_to(wanted, sizes.shape)
        for label in np.flatnonzero(held < wanted).tolist():
            for group in groups_in(label):
                if held[label] >= wanted[label]:
                    break
                inside, counts = np.unique(labels[rows_of[group]], return_counts=True)
                if not val[group] and (held[inside] + counts <= limit[inside]).all():
                    val[group] = True
                    held[inside] += counts
    return val
