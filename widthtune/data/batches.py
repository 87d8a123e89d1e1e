"""Batches at one resolution: resized, augmented and normalised a batch at a time."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from widthtune.data.images import Images, Split
from widthtune.data.preprocess import Preprocess
from widthtune.transfer import send

MOST_RESIZED_BYTES = 200e6
MOST_REPEATS = 10


class Batches:
    def __init__(self, images: Images, preprocess: Preprocess, device: torch.device) -> None:
        self.images, self.preprocess, self.device = images, preprocess, device
        self._held, self._resized = images.held_on(device), None
        count, *stored, channels = images.pixels.shape
        shape = (count, *preprocess.input, channels)
        if self._held is not None:
            self._resize = Resize(stored, preprocess, device)
        # At low resolutions resizing costs as much as a step, and a resized copy is small.
        elif prod(shape) < images.pixels.size and prod(shape) <= MOST_RESIZED_BYTES:
            resized = torch.empty(shape, dtype=torch.uint8)
            for rows in np.array_split(np.arange(count), 1 + count // 256):
                part = preprocess.resize(images.read(rows))
                resized[torch.from_numpy(rows)] = part.permute(0, 2, 3, 1)
            self._resized = resized

    def _bytes(self, rows: np.ndarray) -> Tensor:
        if self._held is not None:
            return self._resize(self._held.index_select(0, send(rows, self.device)))
        if self._resized is not None:
            batch = self._resized.index_select(0, torch.from_numpy(rows)).permute(0, 3, 1, 2)
            return send(batch, self.device)
        return send(self.preprocess.resize(self.images.read(rows)), self.device)

    def plain(self, split: Split, size: int) -> Iterator[Tensor]:
        """The split in order, as the model would get it in use."""
        for start in range(0, len(split.rows), size):
            yield self.preprocess.normalise(self._bytes(split.rows[start : start + size]))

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
            batch = _augment(self._bytes(train.rows[chosen]), rng, shift, flip)
            yield self.preprocess.normalise(batch), send(train.labels[chosen], self.device)


class Resize:
    """`Preprocess.resize` as two matrix products, since torch resizes bytes on the CPU only."""

    def __init__(self, stored: Sequence[int], preprocess: Preprocess, device: torch.device) -> None:
        def weights(old: int, new: int) -> Tensor:
            mode, unit = preprocess.interpolation, torch.eye(old)[None, None]
            return functional.interpolate(unit, (old, new), mode=mode, antialias=True)[0, 0]

        self._same = tuple(stored) == preprocess.input
        self._down, self._across = (
            send(weights(*sides), device) for sides in zip(stored, preprocess.input, strict=True)
        )

    def __call__(self, pixels: Tensor) -> Tensor:
        batch = pixels.permute(0, 3, 1, 2)
        if self._same:
            return batch
        # Each pass rounds to bytes, as the CPU's do.
        batch = (batch.float() @ self._across).add_(0.5).floor_().clamp_(0, 255)
        batch = (self._down.T @ batch).add_(0.5).clamp_(0, 255)
        return batch.to(torch.uint8, memory_format=torch.channels_last)


def _augment(batch: Tensor, rng: np.random.Generator, shift: float, flip: bool) -> Tensor:
    """Move each image by up to `shift` of its short side, mirrored at the edges, and flip half."""
    count, channels, height, width = batch.shape
    # A share of the long side would push the ends of a line of text out of the image.
    margin = round(shift * min(height, width))
    moves = rng.integers(-margin, margin + 1, (2, count, 1))
    down, across = (
        side - 1 - abs(side - 1 - abs(np.arange(side) + move))
        for side, move in zip((height, width), moves, strict=True)
    )
    if flip:  # the batch is shuffled, so its first half is a random half
        across[: count // 2] = across[: count // 2, ::-1]
    lines = send((np.arange(count)[:, None] * height + down).ravel(), batch.device)
    columns = (across[:, :, None] * channels + np.arange(channels)).reshape(count, 1, -1)
    rows = batch.permute(0, 2, 3, 1).flatten(0, 1).index_select(0, lines).view(count, height, -1)
    moved = rows.gather(2, send(columns, batch.device).expand(-1, height, -1))
    return moved.view(count, height, width, channels).permute(0, 3, 1, 2)
