"""Record a training step as a CUDA graph, and replay it.

A small network keeps a GPU busy for less time than Python takes to launch its kernels.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor, nn

Step = Callable[[Tensor, Tensor], Tensor]
"""Learns from a batch and its labels, and returns the loss."""

ORDINARY_STEPS = 3  # the first makes the optimiser's state, and lets the libraries set up
_KNOWN = ("torch", "torchvision", "timm", "widthtune")


def replayable(model: nn.Module) -> bool:
    """A replay runs no Python. The user's own layers and hooks may count steps or draw numbers
    there, and would be stuck with what they did while the step was recorded."""
    for part in model.modules():
        hooks = *part._forward_pre_hooks.values(), *part._forward_hooks.values()
        for code in (type(part), vars(part).get("forward", nn.Module), *hooks):
            if str(getattr(code, "__module__", "")).split(".")[0] not in _KNOWN:
                return False
    return True


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream can't be recorded. Each other one takes memory of its own."""
    return torch.cuda.Stream(device)


@contextmanager
def _beside(device: torch.device) -> Iterator[None]:
    usual = torch.cuda.current_stream(device)
    _stream(device).wait_stream(usual)
    try:
        with torch.cuda.stream(_stream(device)):
            yield
    finally:
        usual.wait_stream(_stream(device))


@contextmanager
def waits() -> Iterator[list[warnings.WarningMessage]]:
    """Fills with a warning for each time that the GPU was waited for."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", "called a synchronizing")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield found
        finally:
            torch.cuda.set_sync_debug_mode(before)


class Replayed:
    """A step for batches of one shape. One that waits for the GPU can't be recorded, and goes on
    running as it is."""

    def __init__(self, step: Step) -> None:
        self._step, self._taken, self._waits = step, 0, False
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Tensor, labels: Tensor) -> Tensor:
        self._taken += 1
        if self._taken <= ORDINARY_STEPS:
            with _beside(batch.device), waits() as found:
                loss = self._step(batch, labels)
            self._waits = bool(found)
            return loss
        if self._waits:
            return self._step(batch, labels)
        with torch.cuda.device(batch.device):
            if self.graph is None:
                self.graph, self._given = torch.cuda.CUDAGraph(), (batch.clone(), labels.clone())
                stream = _stream(batch.device)
                with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
                    self._loss = self._step(*self._given)
            self._given[0].copy_(batch)
            self._given[1].copy_(labels)
            self.graph.replay()
        return self._loss.clone()
