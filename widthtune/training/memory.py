"""Running out of memory: foresee it, recognise it, and say so."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from widthtune.errors import WidthtuneError, first_line
from widthtune.limits import memory_limit

# Only torch's GPU allocators have an exception for it. The rest raise a RuntimeError.
_SPELLINGS = (
    "out of memory",  # CUDA's runtime, MPS
    "can't allocate memory",  # the CPU
    "not enough memory",  # the CPU, on Windows
    "bad_alloc",  # C++
    "bad allocation",  # C++, on Windows
    "alloc_failed",  # cuBLAS, cuSOLVER, cuFFT, cuDNN 8, MIOpen
    "allocation_failed",  # cuDNN 9
    "invalid buffer size",  # MPS, for one tensor over Metal's limit
)


def out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        words in str(error).lower() for words in _SPELLINGS
    )


@contextmanager
def enough_memory(what: str, remedy: str) -> Iterator[None]:
    """Turn running out of memory, on any device, into a message. Other errors pass."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not out_of_memory(error):
            raise
        raise WidthtuneError(
            f"{what} runs out of memory: {first_line(error)}. {remedy}."
        ) from error


def step_memory(model: nn.Module, probe: torch.Tensor, batch_size: int) -> tuple[int, int]:
    """The bytes that a training step needs in float32, and those of them that any batch needs."""
    kept: dict[int, int] = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model.eval()(probe)
    weights = sum(kept.pop(p.untyped_storage().data_ptr(), p.nbytes) for p in model.parameters())
    # Gradients and Adam's two moments; and half as much again for activations' gradients.
    return round(4 * weights + 1.5 * sum(kept.values()) * batch_size / len(probe)), 4 * weights


def check_memory(model: nn.Module, probe: torch.Tensor, batch_size: int) -> None:
    """Raise MemoryError if a step on the CPU can't fit. The system would kill us instead."""
    needed, fixed = step_memory(model, probe, batch_size)
    if needed > (limit := memory_limit()):
        raise MemoryError(
            f"a step needs about {needed / 1e9:.3g} GB ({fixed / 1e9:.3g} GB at any batch "
            f"size), and there are {limit / 1e9:.3g} GB here"
        )
