"""What a model costs to keep and to run."""

import time
from math import prod
from statistics import median
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

LATENCY_SECONDS = 0.3
LATENCY_RUNS = 7


def count_params(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def _attention_flops(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> int:
    return 2 * prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def count_macs(model: nn.Module, example: Tensor) -> int:
    """Multiply-adds for one image, in evaluation mode, in which the model is left."""
    fused = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops}
    # With gradients on, nn.MultiheadAttention avoids a fused kernel that is not counted.
    with torch.enable_grad(), FlopCounterMode(display=False, custom_mapping=fused) as counter:
        model.eval()(example[:1])
    return counter.get_total_flops() // 2


def measure_latency(model: nn.Module, batch: Tensor, device: torch.device) -> float:
    """The median seconds for one batch, in float32. The model is left on `device`."""
    model.eval().to(device)
    batch = batch.to(device)
    times: list[float] = []
    with torch.no_grad():
        while len(times) < LATENCY_RUNS + 2 or sum(times[2:]) < LATENCY_SECONDS:
            start = time.perf_counter()
            model(batch)
            if device.type != "cpu":
                torch.accelerator.synchronize(device)
            times.append(time.perf_counter() - start)
    return median(times[2:])  # the first runs choose kernels
