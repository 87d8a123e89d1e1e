"""An ONNX model in 8-bit integers, with its activations' ranges taken from real images."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from torch import Tensor

from widthtune.errors import WidthtuneError, first_line
from widthtune.training.onnx_runtime import INPUT, Session, quiet
from widthtune.training.targets import Target

AGREEMENT = 0.97
SAME_NUMBER = 0.1  # standard deviations, which cost a point of R²
_PRODUCTS = ["Conv", "Gemm", "MatMul"]


class _Images(quantization.CalibrationDataReader):
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self._feeds = ({INPUT: given[None].contiguous().numpy()} for given in inputs)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def _ways(model: onnx.ModelProto) -> dict[str, dict[str, Any]]:
    """From the fastest to the most careful. The first halves a MobileNetV3's accuracy."""
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    grouped = [c for c in convolutions if any(a.name == "group" and a.i > 1 for a in c.attribute)]
    delicate = [node.name for node in (*convolutions[:1], *grouped)]
    robust = {"op_types_to_quantize": _PRODUCTS, "nodes_to_exclude": delicate}
    layers = "linear layers and convolutions, but for the first and grouped ones"
    return {
        "all layers": {},
        layers: robust | {"extra_options": {"CalibMovingAverage": True}},
        f"the weights and inputs of {layers}": robust
        | {"extra_options": {"OpTypesToExcludeOutputQuantization": _PRODUCTS}},
    }


def _agreement(before: Tensor, after: Tensor, target: Target) -> float:
    """The share of the answers that stay the same."""
    if target.kind == "class":
        return (before.argmax(1) == after.argmax(1)).float().mean().item()
    if target.kind == "number":
        return ((before - after).abs() <= SAME_NUMBER).float().mean().item()
    # Of the tags that either gives: with many tags, most are rightly left out by any model.
    either, both = (before > 0) | (after > 0), (before > 0) & (after > 0)
    return (both.sum() / either.sum()).item() if either.any() else 1


def quantised(content: bytes, inputs: Sequence[Tensor], target: Target) -> tuple[bytes, str]:
    """With what was quantised: the first way that keeps the answers for `inputs`, or the best."""

    def outputs(model: bytes) -> Tensor:
        session = Session(model)
        return torch.cat([session(given[None]) for given in inputs])

    before, tried = outputs(content), []
    try:
        with tempfile.TemporaryDirectory() as folder, quiet():
            original, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
            original.write_bytes(content)
            quantization.quant_pre_process(original, original, skip_symbolic_shape=True)
            for name, way in _ways(onnx.load(original)).items():
                quantization.quantize_static(
                    original,
                    result,
                    _Images(inputs),
                    per_channel=True,
                    activation_type=quantization.QuantType.QUInt8,
                    **way,
                )
                made = result.read_bytes()
                tried.append((agreement := _agreement(before, outputs(made), target), made, name))
                if agreement >= AGREEMENT:
                    break
    except Exception as error:  # the quantiser raises many kinds
        raise WidthtuneError(
            f"The model can't be quantised: {first_line(error)}. Leave out --int8."
        ) from error
    return max(tried, key=lambda entry: entry[0])[1:]
