"""Find images that are near copies of one another."""

import numpy as np

from widthtune.progress import Progress


def near_copies(thumbnails: np.ndarray, fingerprints: np.ndarray, progress: Progress) -> np.ndarray:
    """For each image, a number that it shares with its copies."""
    return np.unique(fingerprints, return_inverse=True)[1]
