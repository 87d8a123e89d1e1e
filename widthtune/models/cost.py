"""What a model costs to keep and to run."""

import sys
import time
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

LATENCY_SECONDS, LATENCY_RUNS, WARM_UP_RUNS = 0.1, 7, 2


def count_params(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def file_bytes(model: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))


def _attention_flops(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> int:
    return 2 * prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def count_macs(model: nn.Module, example: Tensor) -> int:
    """Multiply-adds for one image, in evaluation mode, in which the model is left."""
    fused = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops}
    # With gradients on, nn.MultiheadAttention avoids a fused kernel that is not counted.
    with torch.enable_grad(), FlopCounterMode(display=False, custom_mapping=fused) as counter:
        model.eval()(example[:1])
    return counter.get_total_flops() // 2


def steady_seconds(run: Callable[[], object], one_thread: bool) -> float:
    """What `run` takes, as if nothing else were running.

    On one thread the clock is that thread's, which stands still while others have the core (on
    Windows it is too coarse). The lower quartile leaves out runs that lost their caches.
    """
    clock = time.thread_time if one_thread and sys.platform != "win32" else time.perf_counter
    for _ in range(WARM_UP_RUNS):
        run()
    marks = [clock()]
    while len(marks) <= LATENCY_RUNS or marks[-1] - marks[0] < LATENCY_SECONDS:
        run()
        marks.append(clock())
    return float(np.quantile(np.diff(marks), 0.25))


def measure_latency(
    model: nn.Module, batch: Tensor, device: torch.device, threads: int = 1
) -> float:
    """Seconds for one batch, in float32. The model is left on `device`."""
    model.eval().to(device)
    batch, callers = batch.to(device), torch.get_num_threads()

    def run() -> None:
        model(batch)
        if device.type != "cpu":
            torch.accelerator.synchronize(device)

    torch.set_num_threads(threads)
    try:
        with torch.no_grad():
            return steady_seconds(run, threads == 1 and device.type == "cpu")
    finally:
        torch.set_num_threads(callers)
