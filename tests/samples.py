"""Small inputs that tests share."""

import numpy as np
from PIL import Image
from torch import nn

CLASSES = ("blue", "green", "red")
TINY = f"{__file__}:tiny"
QUICK = {"steps": 25, "widths": [0.5, 1], "resolutions": [16, 32], "cuts": "none"}


def picture(seed, channel=0, size=(32, 32)):
    pixels = np.random.default_rng(seed).integers(0, 120, (size[1], size[0], 3), np.uint8)
    pixels[..., channel] += 120
    return Image.fromarray(pixels)


def write_classes(root, classes=CLASSES, count=5, seed=0, suffix=".png"):
    for label, name in enumerate(classes):
        (root / name).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            image = picture([seed, label, index], 2 - label % 3)
            image.save(root / name / f"{seed}-{label}-{index}{suffix}")
    return root


def tiny(num_classes=10):
    layers, channels = [], 3
    for width in (16, 16, 32, 32):
        layers += [
            nn.Conv2d(channels, width, 3, 2, 1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(True),
        ]
        channels = width
    pool = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.1)
    return nn.Sequential(*layers, *pool, nn.Linear(channels, num_classes))


def tinted(count=96, size=(16, 16), seed=0):
    """Noisy images, with how much red and green each has: from 0 to 1."""
    rng = np.random.default_rng(seed)
    tints = rng.random((count, 2))
    pixels = rng.integers(0, 100, (count, *size, 3))
    pixels[..., :2] += (150 * tints[:, None, None]).astype(int)
    return pixels.astype(np.uint8), tints
