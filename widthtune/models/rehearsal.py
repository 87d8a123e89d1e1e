"""A forward pass made only to see its shapes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from widthtune.flow import module_stack
from widthtune.models.steps import MATMULS

_HEAVY = {"convolution", *MATMULS}


class _Hollow(TorchDispatchMode):
    """Checks the shapes of convolutions and matrix products, and returns zeros for them.

    Everything else is real, so tables of indices and code that reads values still work.
    """

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket.__name__ not in _HEAVY:
            return func(*args, **(kwargs or {}))
        shapes = (arg.to("meta") if isinstance(arg, Tensor) else arg for arg in args)
        return torch.zeros_like(func(*shapes, **(kwargs or {})), device=args[0].device)


@contextmanager
def rehearsal(model: nn.Module) -> Iterator[list[str]]:
    """Training mode, which reaches auxiliary heads, with no lasting effect on buffers or seeds.

    Yields the names of the modules that are running.
    """
    modes = {module: module.training for module in model.modules()}
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    with torch.random.fork_rng(devices=[]), torch.no_grad(), module_stack(model) as running:
        torch.default_generator.manual_seed(0)  # every rehearsal must drop the same blocks
        model.train()
        with sdpa_kernel(SDPBackend.MATH), _Hollow():
            yield running
        for buffer, saved in buffers:
            buffer.copy_(saved)
    for module, mode in modes.items():
        module.training = mode
