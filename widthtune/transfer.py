"""Get values to a device without making the caller wait for it."""

from functools import cache

import numpy as np
import torch
from torch import Tensor


def send(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """A copy from ordinary memory waits until a GPU has done all that it was given before."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@cache
def constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    """Sent once, in float32, and never freed: a CUDA graph may hold its address."""
    with torch.inference_mode(False):
        return send(np.array(values, np.float32), device)
