"""The nearest few vectors to each, from a forest of random splits, in about linear time."""

import numpy as np

LEAF = 256
NEAREST = 3
_CHUNK = 8 * LEAF


def _leaves(vectors: np.ndarray, seed: int) -> np.ndarray:
    """Rows of up to LEAF positions that lie close together, by halving along random lines."""
    count, depth = len(vectors), max(0, int(np.ceil(np.log2(len(vectors) / LEAF))))
    lines = np.random.default_rng(seed).standard_normal((depth, vectors.shape[1]), np.float32)
    order = np.arange(-(-count // 2**depth) * 2**depth) % count  # a few come twice
    for level, along in enumerate(lines @ vectors.T):
        parts = order.reshape(2**level, -1)
        halves = np.argpartition(along[parts], parts.shape[1] // 2, axis=1)
        order = np.take_along_axis(parts, halves, axis=1)
    return order.reshape(2**depth, -1)


def _products(vectors: np.ndarray) -> np.ndarray:
    return vectors @ vectors.swapaxes(1, 2).copy()  # the copy lets BLAS take its fast path


def nearest_pairs(
    vectors: np.ndarray, unsigned: np.ndarray | None, groups: np.ndarray, least: float, trees: int
) -> np.ndarray:
    """2 × pairs: each row with its nearest from other groups, if their product passes `least`.

    The product of the `unsigned` parts is added without its sign.
    """
    best = np.full((len(vectors), NEAREST), least, np.float32)
    nearest = np.full(best.shape, -1)
    for seed in range(trees if len(vectors) > LEAF else 1):
        forest = _leaves(vectors, seed)
        for leaves in np.array_split(forest, 1 + forest.size // _CHUNK):
            scores, group = _products(vectors[leaves]), groups[leaves].astype(np.int32)
            if unsigned is not None:
                scores += np.abs(_products(unsigned[leaves]))
            np.putmask(scores, group[:, :, None] == group[:, None], 0)
            _keep_nearest(scores.reshape(leaves.size, -1), leaves, best, nearest)
    first, place = np.nonzero(nearest >= 0)
    return np.stack([first, nearest[first, place]])


def _keep_nearest(
    scores: np.ndarray, leaves: np.ndarray, best: np.ndarray, nearest: np.ndarray
) -> None:
    """Let each row's closest in its leaf replace the farthest of its `nearest` so far."""
    places = np.arange(leaves.size)
    for _ in range(NEAREST):
        top = scores.argmax(1)
        score, rows = scores[np.arange(len(top)), top], leaves.ravel()[places]
        closer = score > best[rows].min(1)
        scores, places, top, score, rows = (x[closer] for x in (scores, places, top, score, rows))
        scores[np.arange(len(top)), top] = 0
        others = leaves[places // leaves.shape[1], top]
        new = (nearest[rows] != others[:, None]).all(1)
        slot = rows[new], best[rows[new]].argmin(1)
        best[slot], nearest[slot] = score[new], others[new]
