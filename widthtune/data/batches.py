"""Batches at one resolution: resized, augmented and normalised a batch at a time."""

from collections.abc import Iterator
from math import prod

import numpy as np
import torch
from torch import Tensor

from widthtune.data.images import Images, Split
from widthtune.data.preprocess import Preprocess

MOST_RESIZED_BYTES = 200e6
MOST_REPEATS = 10


class Batches:
    def __init__(self, images: Images, preprocess: Preprocess, device: torch.device) -> None:
        self.images, self.preprocess, self.device = images, preprocess, device
        self._resized: Tensor | None = None
        count, *_, channels = images.pixels.shape
        shape = (count, *preprocess.input, channels)
        # At low resolutions resizing costs as much as a step, and a resized copy is small.
        if prod(shape) < images.pixels.size and prod(shape) <= MOST_RESIZED_BYTES:
            resized = torch.empty(shape, dtype=torch.uint8)
            for rows in np.array_split(np.arange(count), 1 + count // 256):
                resized[torch.from_numpy(rows)] = self._bytes(rows).permute(0, 2, 3, 1)
            self._resized = resized

    def _bytes(self, rows: np.ndarray) -> Tensor:
        if self._resized is not None:
            return self._resized.index_select(0, torch.from_numpy(rows)).permute(0, 3, 1, 2)
        return self.preprocess.resize(self.images.read(rows))

    def plain(self, split: Split, size: int) -> Iterator[Tensor]:
        """The split in order, as the model would get it in use."""
        for start in range(0, len(split.rows), size):
            batch = self._bytes(split.rows[start : start + size])
            yield self.preprocess.normalise(batch.to(self.device))

    def augmented(
        self, size: int, seed: int, steps: range, shift: float, flip: bool
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Full batches for ever-new epochs. Each depends on the seed and its step alone."""
        train = self.images.train
        pool = np.arange(len(train.rows))
        # Small classes come round more often, or guessing the largest would be the easy way out.
        if self.images.summary.target == "class":
            counts = np.bincount(train.labels)
            pool = np.repeat(pool, np.minimum(counts.max() // counts, MOST_REPEATS)[train.labels])
        pool = np.resize(pool, max(len(pool), size))
        order = None
        for step in steps:
            epoch, place = divmod(step, len(pool) // size)
            if order is None or place == 0:
                order = np.random.default_rng([seed, 0, epoch]).permutation(pool)
            chosen = order[place * size : (place + 1) * size]
            rng = np.random.default_rng([seed, 1, step])
            batch = _augment(self._bytes(train.rows[chosen]).to(self.device), rng, shift, flip)
            labels = torch.from_numpy(train.labels[chosen]).to(self.device)
            yield self.preprocess.normalise(batch), labels


def _augment(batch: Tensor, rng: np.random.Generator, shift: float, flip: bool) -> Tensor:
    """Move each image by up to `shift` of its short side, mirrored at the edges, and flip half."""
    count, channels, height, width = batch.shape
    # A share of the long side would push the ends of a line of text out of the image.
    margin = round(shift * min(height, width))
    moves = torch.from_numpy(rng.integers(-margin, margin + 1, (2, count, 1))).to(batch.device)
    down, across = (
        side - 1 - (side - 1 - (torch.arange(side, device=batch.device) + move).abs()).abs()
        for side, move in zip((height, width), moves, strict=True)
    )
    if flip:  # the batch is shuffled, so its first half is a random half
        across[: count // 2] = across[: count // 2].flip(1)
    starts = torch.arange(count, device=batch.device)[:, None] * height
    rows = batch.permute(0, 2, 3, 1).flatten(0, 1).index_select(0, (starts + down).flatten())
    columns = (across[:, :, None] * channels + torch.arange(channels, device=batch.device)).flatten(
        1
    )
    moved = rows.view(count, height, -1).gather(2, columns[:, None].expand(-1, height, -1))
    return moved.view(count, height, width, channels).permute(0, 3, 1, 2)
