"""An image's coarse layout as a short vector, and how it changes in a mirror or a turn."""

from functools import cache

import numpy as np

FREQUENCIES = 8  # down and across
POSES = 8


@cache
def _waves(side: int) -> np.ndarray:
    places, steps = (np.arange(side) + 0.5) * np.pi / side, np.arange(FREQUENCIES)
    cosines = np.cos(np.outer(places, steps))
    waves = np.einsum("yv,xu->yxvu", cosines, cosines)
    # Crops and small turns change the edges most, so these fade out.
    window = np.sqrt(np.outer(np.sin(places), np.sin(places)))[:, :, None, None]
    waves = window * (waves - (window * waves).sum((0, 1)) / window.sum())
    # The lowest frequencies are strong in every image, and would drown the others.
    return (waves * np.hypot(steps[:, None], steps) ** 0.5).reshape(side**2, -1).astype(np.float32)


def outlines(greys: np.ndarray) -> np.ndarray:
    """N × FREQUENCIES × FREQUENCIES, each of length 1, or less if the image is next to blank."""
    side = greys.shape[1]
    found = greys.reshape(len(greys), -1) @ _waves(side)
    found /= np.maximum(np.linalg.norm(found, axis=1, keepdims=True), side**2 / 4)
    return found.reshape(-1, FREQUENCIES, FREQUENCIES)


def mirror_parts(found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The frequencies that a mirror keeps, and those that it negates."""
    return found[:, :, 0::2].reshape(len(found), -1), found[:, :, 1::2].reshape(len(found), -1)


def poseless(found: np.ndarray) -> np.ndarray:
    """Unit vectors that are the same in every pose."""
    down, across = np.triu_indices(FREQUENCIES)
    strengths = np.abs(found[:, down, across]) + np.abs(found[:, across, down])
    return strengths / np.maximum(np.linalg.norm(strengths, axis=1, keepdims=True), 1)


def posed(images: np.ndarray, pose: int) -> np.ndarray:
    """Bit 0 mirrors, bit 1 turns upside down, and bit 2 first swaps the axes."""
    swapped = images.swapaxes(1, 2) if pose & 4 else images
    return swapped[:, :: -1 if pose & 2 else 1, :: -1 if pose & 1 else 1]


def similarities(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Pairs × POSES: the correlation of the outlines, with the second image `posed`."""
    signs = np.array([[1], [-1]], np.float32) ** np.arange(FREQUENCIES, dtype=np.float32)
    flips = np.einsum("av,bu->vuab", signs, signs).reshape(-1, 4)
    products = (first * turned for turned in (second, second.swapaxes(1, 2)))
    return np.hstack([product.reshape(-1, len(flips)) @ flips for product in products])
