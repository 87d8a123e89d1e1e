"""Where latency comes from: PyTorch, ONNX Runtime, the user's function, or their table."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from numbers import Real

import torch
from torch import Tensor, nn

from widthtune.errors import WidthtuneError, first_line
from widthtune.files import user_path
from widthtune.models.cost import measure_latency
from widthtune.models.variant import Variant
from widthtune.settings import Offer
from widthtune.training import onnx_runtime
from widthtune.training.hardware import describe
from widthtune.training.mps import safe_kernels

_ROW = re.compile(r"([\w.-]+\.onnx)[\"\s,;]+(\d+(?:[.,]\d+)?(?:e[+-]?\d+)?)", re.IGNORECASE)


@dataclass(frozen=True)
class Timer:
    """`seconds` gives infinity for a variant that a table lacks."""

    name: str  # for the report
    seconds: Callable[[Variant, nn.Module, Tensor], float]
    key: str | None = None  # changes with the user's function or table
    listed: bool = False  # whether it knows only the sizes on the usual grid


def file_name(variant: Variant) -> str:
    model = re.split(r"[/\\]", variant.model)[-1]
    words = model, f"w{variant.width:g}", "x".join(map(str, variant.input)), variant.cut or "whole"
    return re.sub(r"[^\w.]+", "-", "-".join(words), flags=re.ASCII).lower() + ".onnx"


def timer_for(offer: Offer, device: torch.device) -> Timer:
    threads = offer.latency_threads
    on_cpu = f"{threads} thread{'s' * (threads > 1)} of this CPU"
    if callable(offer.latencies):
        return _from_function(offer.latencies)
    if offer.latencies is not None:
        return _from_table(offer.latencies)
    if offer.runtime == "onnx":
        onnx_runtime.runtime()

        def in_onnx(variant: Variant, model: nn.Module, batch: Tensor) -> float:
            content = onnx_runtime.to_onnx(model, batch.shape[1:])
            return onnx_runtime.Session(content, threads).latency(batch)

        return Timer(f"ONNX Runtime on {on_cpu}", in_onnx)

    def in_torch(variant: Variant, model: nn.Module, batch: Tensor) -> float:
        with safe_kernels(device):
            return measure_latency(model, batch, device, threads)

    return Timer(f"PyTorch on {on_cpu if device.type == 'cpu' else describe(device)}", in_torch)


def _from_function(function: Callable[[nn.Module, Tensor], float]) -> Timer:
    def seconds(variant: Variant, model: nn.Module, batch: Tensor) -> float:
        taken = function(model.eval(), batch)
        if not isinstance(taken, Real) or not taken > 0:
            raise ValueError(f"`latencies` must return seconds, above 0, and not {taken!r}.")
        return float(taken)

    name = getattr(function, "__qualname__", type(function).__name__)
    return Timer("your function", seconds, name)


def _from_table(where: str) -> Timer:
    path, remedy = (
        user_path(where),
        "Give the file that the script from `widthtune candidates` wrote",
    )
    try:  # names and numbers are ASCII, and UTF-16 only adds zeros to that
        text = path.read_bytes().replace(b"\0", b"").decode("latin-1")
    except OSError as error:
        raise WidthtuneError(f"{path} can't be read: {first_line(error)}. {remedy}.") from error
    rows = {name.lower(): float(ms.replace(",", ".")) / 1e3 for name, ms in _ROW.findall(text)}
    if not rows or not all(rows.values()):
        raise WidthtuneError(f"{path} must have files and their milliseconds, above 0. {remedy}.")
    key = hashlib.sha256(repr(sorted(rows.items())).encode()).hexdigest()
    return Timer(f"the table {path.name}", lambda v, *_: rows.get(file_name(v), inf), key, True)
