"""Keep clear of the kernels that are missing or wrong on Apple's GPUs."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only


def _divides(maps: Tensor, target: Any, axes: int) -> bool:
    """Whether adaptive pooling to `target` has windows of one size. None keeps an axis."""
    targets = target if isinstance(target, tuple | list) else [target] * axes
    return not any(n and size % n for size, n in zip(maps.shape[-axes:], targets, strict=True))


class SafeKernels(TorchFunctionMode):
    """It catches functions, not modules, as models call both."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        op, kwargs = getattr(func, "__name__", "").strip("_"), kwargs or {}
        if not args:
            return func(**kwargs)
        first, *rest = args
        if op == "batch_norm":
            # Its backward pass crashes or is silently wrong on any other layout (pytorch#175189).
            return func(first.contiguous(), *rest, **kwargs)
        if op.startswith("adaptive_") and "pool" in op:
            target = rest[0] if rest else kwargs["output_size"]
            native = _divides(first, target, int(op.partition("pool")[2][0]))
        else:
            native = not (op == "interpolate" and kwargs.get("mode") == "area")
        if native:
            return func(*args, **kwargs)
        # Averaging over unequal windows is refused, and their maximum is wrong (pytorch#96056).
        pooled = func(first.cpu(), *rest, **kwargs)
        return tree_map_only(Tensor, lambda tensor: tensor.to(first.device), pooled)


def safe_kernels(device: torch.device) -> AbstractContextManager[object]:
    """Put this around anything that runs a model on `device`. `seeded` holds it already."""
    return SafeKernels() if device.type == "mps" else nullcontext()
