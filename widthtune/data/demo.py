"""A synthetic data set with something to find.

Each image shows a striped disc or cross. The shape can be seen at any resolution. The stripes,
upright or level, are one pixel of 64 wide, and blur to grey at 32 px.
"""

from functools import partial

import numpy as np

from widthtune.data.source import Item, Source

SIDE = 64
TRAIN, VAL = 2400, 800
CLASSES = ("cross, level", "cross, upright", "disc, level", "disc, upright")
_VERSION = 1


def draw(number: int) -> np.ndarray:
    rng = np.random.default_rng(number)
    disc, upright = divmod(number % len(CLASSES), 2)
    y, x = np.mgrid[:SIDE, :SIDE] - rng.uniform(0.35, 0.65, (2, 1, 1)) * SIDE
    radius = rng.uniform(0.22, 0.34) * SIDE
    near, far = np.minimum(abs(x), abs(y)), np.maximum(abs(x), abs(y))
    inside = np.hypot(x, y) < radius if disc else (near < 0.35 * radius) & (far < 1.2 * radius)
    # One-pixel stripes cancel exactly when the image is halved.
    stripes = np.indices((SIDE, SIDE))[upright] % 2 * 2 - 1
    background, colour = rng.uniform(30, 110, 3), rng.uniform(130, 200, 3)
    figure = colour + stripes[..., None] * rng.uniform(20, 40)
    pixels = np.where(inside[..., None], figure, background) + rng.normal(0, 12, (SIDE, SIDE, 3))
    return pixels.clip(0, 255).astype(np.uint8)


def read_demo() -> Source:
    items = [
        Item(
            f"image {n}", CLASSES[n % len(CLASSES)], partial(draw, n), partial(repr, (_VERSION, n))
        )
        for n in range(TRAIN + VAL)
    ]
    return Source("demo (synthetic)", items[:TRAIN], items[TRAIN:])
