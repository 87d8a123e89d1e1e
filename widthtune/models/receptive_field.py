"""How much of the image each unit of a convolutional network sees."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor, nn

from widthtune.flow import LAYERS, Flow, call_name, evaluating, main_output

# Where each sliding-window function keeps its stride and dilation among its arguments.
_WINDOWS = {"conv2d": (3, 5), "max_pool2d": (2, 4), "avg_pool2d": (2, 99)}
_ATTENTION = {"scaled_dot_product_attention", "multi_head_attention_forward"}
_POOLED = {"adaptive_avg_pool2d", "adaptive_max_pool2d", "mean", "sum", "amax"}


@dataclass(frozen=True)
class ReceptiveField:
    """In input pixels, along the path that sees least and the path that sees most.

    They are measured across the image. `down` has the same two for its height, if those differ.
    """

    smallest: int
    largest: int
    down: tuple[int, int] | None = None

    @property
    def sides(self) -> tuple[ReceptiveField, ReceptiveField]:
        """Along the height, and along the width."""
        across = ReceptiveField(self.smallest, self.largest)
        return ReceptiveField(*self.down) if self.down else across, across


_Reach = tuple[float, float, float]  # smallest, largest, pixels between neighbouring units
_Reaches = tuple[_Reach, _Reach]  # along the height and the width


class _Fields(Flow[_Reaches]):
    convolutional = True

    def step(
        self, op: str, args: Sequence[Any], kwargs: Mapping[str, Any], outputs: list[Tensor]
    ) -> _Reaches | None:
        sources, output = self.known(args, kwargs), outputs[0]
        if not sources:
            return None
        if op in _ATTENTION or (op in ("matmul", "bmm", "einsum") and len(sources) > 1):
            self.convolutional = False
        if op == "linear" and output.ndim == 3:  # positions have become tokens
            self.convolutional = False
        # Squeeze-excite sees everything but says nothing of where, so its path is left out.
        if output.ndim < 3 or (op in _POOLED and output.shape[2:].numel() == 1):
            return None
        down, across = (
            _along(axis, [source[axis] for source in sources], op, args, kwargs, output)
            for axis in (-2, -1)
        )
        return down, across


def _along(
    axis: int,
    sources: Sequence[_Reach],
    op: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    output: Tensor,
) -> _Reach:
    smallest, largest = min(s[0] for s in sources), max(s[1] for s in sources)
    jump = max(s[2] for s in sources)
    if op in _WINDOWS:

        def argument(name: str, position: int, default: int) -> int:
            value = (args[position] if position < len(args) else kwargs.get(name)) or default
            return value if isinstance(value, int) else value[axis % len(value)]

        kernel = args[1].shape[axis] if op == "conv2d" else argument("kernel_size", 1, 1)
        stride_at, dilation_at = _WINDOWS[op]
        growth = (kernel - 1) * argument("dilation", dilation_at, 1) * jump
        stride = argument("stride", stride_at, 1 if op == "conv2d" else kernel)
        return smallest + growth, largest + growth, jump * stride
    if op == "interpolate":
        jump *= args[0].shape[axis] / output.shape[axis]
    return smallest, largest, jump


def receptive_fields(model: nn.Module, example: Tensor) -> dict[str, ReceptiveField]:
    """Each layer's receptive field, in forward order; empty unless the network is convolutional."""
    flow, calls = _Fields(), Counter[str]()
    fields: dict[str, ReceptiveField] = {}

    def record(name: str, module: nn.Module, args: Any, output: Any) -> None:
        name = call_name(name, calls)
        for reaches in flow.known(main_output(output)):
            down, across = ((round(smallest), round(largest)) for smallest, largest, _ in reaches)
            fields[name] = ReceptiveField(*across, None if down == across else down)

    with ExitStack() as stack:
        for name, module in model.named_modules():
            if isinstance(module, LAYERS):
                stack.enter_context(module.register_forward_hook(partial(record, name)))
        flow.values[example] = (1, 1, 1), (1, 1, 1)
        with evaluating(model), flow:
            model(example)
    return fields if flow.convolutional else {}
