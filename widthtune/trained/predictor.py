"""A saved model at work: images are decoded in threads and run in batches, a few at a time."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from math import prod

import numpy as np
import torch
from torch import Tensor

from widthtune.errors import WidthtuneError
from widthtune.flow import logits_of
from widthtune.models.catalogue import ModelLike
from widthtune.training import saved
from widthtune.training.hardware import lay_out, pick_device
from widthtune.training.memory import enough_memory
from widthtune.training.targets import Target

# Pixels in a batch. A CPU is fastest while the activations stay in its cache.
CPU_PIXELS, GPU_PIXELS, MOST_IMAGES = 2**18, 2**22, 256
LIKELY = 0.5  # the probability above which a tag is given


class Predictor:
    def __init__(
        self, card: saved.Trained, model: ModelLike | None, device: str | torch.device | None
    ) -> None:
        self.card, self.device = card, pick_device(device)
        network = saved.network(card, model)
        probe = torch.zeros(2, card.preprocess.channels, *card.input, device=self.device)
        self._layout = lay_out(network, probe)
        self._logits = logits_of(network, len(card.classes))
        pixels = CPU_PIXELS if self.device.type == "cpu" else GPU_PIXELS
        self.batch_size = min(max(1, pixels // prod(card.input)), MOST_IMAGES)

    def __call__(self, inputs: Sequence[Tensor]) -> np.ndarray:
        """For each input, a row of probabilities or of numbers."""
        if not inputs:
            return np.empty((0, len(self.card.classes)))
        batch = torch.stack([*inputs]).to(self.device, memory_format=self._layout)
        with torch.no_grad(), enough_memory(self.card.task.model_name, "Choose another --device"):
            return predicted(self._logits(batch), self.card.target)


def predicted(logits: Tensor, target: Target) -> np.ndarray:
    rows = target.predict(logits.float()).cpu().numpy()
    if not np.isfinite(rows).all():
        raise WidthtuneError("The model's outputs overflow. Train it again with a lower --lr.")
    return rows


def likeliest(row: np.ndarray, classes: Sequence[str]) -> tuple[str, float]:
    return classes[int(row.argmax())], float(row.max())


def in_batches[T, U](read: Callable[[T], U], things: Iterable[T], size: int) -> Iterator[list[U]]:
    """`read` of each thing, in order. Threads keep one batch ahead of the caller, and no more."""
    threads, remaining = min(torch.get_num_threads(), os.cpu_count() or 1), iter(things)
    chunks = iter(lambda: list(islice(remaining, size)), [])
    if threads == 1:
        yield from (list(map(read, chunk)) for chunk in chunks)
        return
    with ThreadPoolExecutor(threads) as pool:
        ahead = deque[list[Future[U]]]()
        for chunk in chunks:
            ahead.append([pool.submit(read, thing) for thing in chunk])
            if len(ahead) * size >= 2 * max(size, threads):
                yield [future.result() for future in ahead.popleft()]
        yield from ([future.result() for future in batch] for batch in ahead)
