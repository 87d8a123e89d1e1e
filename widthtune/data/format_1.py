"""The images that format 1 chose, so that what was stored then keeps its figures."""

import numpy as np

from widthtune.data.splits import HELD_OUT, MOST_HELD_OUT, shuffled_classes


def seeded_hold_out(labels: np.ndarray) -> np.ndarray:
    """Which images validate. It is drawn anew when one is added, and knows of no groups."""
    share, val = min(HELD_OUT, MOST_HELD_OUT / len(labels)), np.zeros(len(labels), bool)
    for members in shuffled_classes(labels):
        val[members[: min(len(members) - 1, max(1, round(share * len(members))))]] = True
    return val
