"""`Preprocess` as an ONNX graph, from N × H × W × C bytes of any size to a model's input.

ONNX's own Resize neither crops at fractions of a pixel nor rounds as Pillow does, and a filter
that is nearly the same changes predictions. So this is Pillow's resampling written out: one
axis at a time, with whole-number weights, rounded to bytes after each.
"""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from widthtune.data.preprocess import Preprocess
from widthtune.settings import Fit
from widthtune.shapes import height_width
from widthtune.training.onnx_runtime import BATCH, INPUT, OPSET

IMAGE = "image"
PILLOW_BITS, TORCH_BITS = 22, 14  # of a weight's fraction
_HEIGHT, _WIDTH = 1, 2


class _Graph:
    """Calling it adds a node. A value's name stands for the value; numbers become constants."""

    def __init__(self) -> None:
        self.nodes, self.constants = list[onnx.NodeProto](), list[TensorProto]()
        self._names = (f"preprocess_{number}" for number in count())

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        self.nodes.append(helper.make_node(operator, names, [next(self._names)], **attributes))
        return self.nodes[-1].output[0]

    def _constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), next(self._names)))
        return self.constants[-1].name

    def cast(self, value: str, *kinds: int) -> str:
        for kind in kinds:
            value = self("Cast", value, to=kind)
        return value

    def truncated(self, value: str) -> str:
        return self.cast(value, TensorProto.INT64, TensorProto.DOUBLE)

    def single(self, value: str) -> str:
        """Rounded to float32, in which Pillow keeps a crop's corners."""
        return self.cast(value, TensorProto.FLOAT, TensorProto.DOUBLE)


def _resized(
    g: _Graph, image: str, size: Sequence[int], fit: Fit, bits: int, cubic: bool = False
) -> str:
    shape = g.cast(g("Shape", image), TensorProto.DOUBLE)
    sides = {axis: g("Gather", shape, axis) for axis in (_HEIGHT, _WIDTH)}
    outs = {_HEIGHT: float(size[0]), _WIDTH: float(size[1])}
    for axis, across in ((_WIDTH, _HEIGHT), (_HEIGHT, _WIDTH)):
        side, out = sides[axis], outs[axis]
        start: Any = 0.0
        span, filled = side, g("Identity", out)
        if fit == "crop":
            span = g("Min", side, g("Mul", sides[across], out / outs[across]))
            start = g("Mul", g("Sub", side, span), 0.5)
            start, end = g.single(start), g.single(g("Add", start, span))
            span = g.single(g("Sub", end, start))
        elif fit == "pad":
            filled = g("Round", g("Mul", g("Div", side, sides[across]), outs[across]))
            filled = g("Max", g("Min", filled, out), 1.0)
        places, weights = _filter(g, side, start, span, filled, out, cubic)
        weights = g("Mul", weights, float(1 << bits))
        weights = g.cast(g("Add", weights, g("Mul", g("Sign", weights), 0.5)), TensorProto.INT32)
        # N × out × taps × W × C, or N × H × out × taps × C
        taps = g.cast(g("Gather", image, places, axis=axis), TensorProto.INT32)
        weights = g("Unsqueeze", weights, list(range(2, 5 - axis)))
        total = g("ReduceSum", g("Mul", taps, weights), [axis + 1], keepdims=0)
        rounded = g("Div", g("Add", total, np.int32(1 << bits - 1)), np.int32(1 << bits))
        image = g.cast(g("Clip", rounded, np.int32(0), np.int32(255)), TensorProto.UINT8)
    return image


def _filter(
    g: _Graph, side: str, start: Any, span: str, filled: str, out: float, cubic: bool
) -> tuple[str, str]:
    """Out × taps places and weights, that put `span` pixels on the middle `filled` of `out`."""
    margin = g("Round", g("Mul", g("Sub", out, filled), 0.5))
    middles = g("Sub", np.arange(out)[:, None] + 0.5, margin)
    scale = g("Div", span, filled)
    stretch, centres = g("Max", scale, 1.0), g("Add", start, g("Mul", middles, scale))
    reach = g("Mul", stretch, 2.0 if cubic else 1.0)
    first = g.truncated(g("Add", g("Sub", centres, reach), 0.5))
    places = g("Add", first, g("Range", 0.0, g("Add", g("Mul", reach, 2.0), 1.0), 1.0))
    inside = g("Max", g("Min", places, g("Sub", side, 1.0)), 0.0)
    used = g("And", g("Greater", middles, 0.0), g("Less", middles, filled))
    used = g("And", used, g("Equal", *(g.cast(p, TensorProto.INT64) for p in (places, inside))))
    distances = g("Abs", g("Div", g("Add", g("Sub", places, centres), 0.5), stretch))
    weights = g("Mul", _kernel(g, distances, cubic), g.cast(used, TensorProto.DOUBLE))
    weights = g("Div", weights, g("Max", g("ReduceSum", weights, [1]), 1e-9))  # padding has none
    return g.cast(inside, TensorProto.INT64), weights


def _kernel(g: _Graph, distance: str, cubic: bool) -> str:
    near = g("Max", g("Sub", 1.0, distance), 0.0)
    if not cubic:
        return near
    # Keys's with a = -1/2: far² (far - 1) / 2, and within one pixel near² (1 - 2 near) more.
    far = g("Max", g("Sub", 2.0, distance), 0.0)
    outer = g("Mul", g("Mul", far, far), g("Mul", g("Sub", far, 1.0), 0.5))
    inner = g("Mul", g("Mul", near, near), g("Sub", 1.0, g("Mul", near, 2.0)))
    return g("Add", outer, inner)


def preprocess_graph(preprocess: Preprocess, ir_version: int = 8) -> onnx.ModelProto:
    g, stored, size = _Graph(), height_width(preprocess.stored_side), preprocess.input
    image = _resized(g, IMAGE, stored, preprocess.fit, PILLOW_BITS)
    if stored != size:  # small images are enlarged in a second step, by torch
        image = _resized(
            g, image, size, "stretch", TORCH_BITS, preprocess.interpolation == "bicubic"
        )
    mean, std = (np.array(values, np.float32) * 255 for values in (preprocess.mean, preprocess.std))
    image = g("Div", g("Sub", g.cast(image, TensorProto.FLOAT), mean), std)
    if preprocess.channels == 1:
        image = g("ReduceMean", image, [3])
    g.nodes.append(helper.make_node("Transpose", [image], [INPUT], perm=[0, 3, 1, 2]))
    describe = helper.make_tensor_value_info
    given = describe(IMAGE, TensorProto.UINT8, [BATCH, "height", "width", len(mean)])
    made = describe(INPUT, TensorProto.FLOAT, [BATCH, preprocess.channels, *size])
    graph = helper.make_graph(g.nodes, "preprocess", [given], [made], g.constants)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)
