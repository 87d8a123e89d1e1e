"""Tell the main path's layers from shortcuts, gates and heads, by where their outputs go."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import and_, or_
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import (
    TorchFunctionMode,
    _get_current_function_mode_stack,
    _pop_mode,
    _push_mode,
)

from widthtune.flow import Flow, end_of_main_path, tensors

OUTPUT = "output layer"
HEAD = "classifier head"
SHORTCUT = "shortcut"
GATE = "gate"
SIDE = "off the main path"

_INPUT, _POOLED, _FIRST_LAYER = 1, 2, 4
_ADD = ("add", "iadd")
_SPREAD = (*_ADD, "mul", "imul", "expand", "expand_as")


def _pools(op: str, inputs: list[Tensor], output: Tensor) -> bool:
    """Whether a call gathers each image's positions. A map that merely shrinks to 1 × 1 doesn't."""
    if not inputs or inputs[0].ndim <= 2 or output.ndim < 2 or len(output) != len(inputs[0]):
        return False
    if output.ndim == 2:
        return True
    whole_map = op == "conv2d" and inputs[0].shape[2:] == inputs[1].shape[2:] > (3, 3)
    single = output.shape[1:].numel() in output.shape[1:]
    return single and (whole_map or op.startswith("adaptive") or op in ("mean", "amax", "sum"))


def _restack(modes: list[TorchFunctionMode]) -> None:
    for _ in _get_current_function_mode_stack():
        _pop_mode()
    for mode in modes:
        _push_mode(mode)


class Roles(Flow[int]):
    """Watches one forward pass. A tensor's value is a bit set of the layers that it came from."""

    def __init__(self, model: nn.Module, inputs: Any) -> None:
        super().__init__()
        self.bits: dict[str, int] = {}
        self.sources: dict[str, int] = {}
        self.single = self.gates = self.shortcuts = self.deepest = 0
        # Global hooks see neither keyword arguments nor those of `model.forward(x)`. Then the
        # input is whatever was there before, and is not the model's own.
        self.unseen = 0 if tensors(inputs) else _INPUT
        for tensor in (*model.parameters(), *model.buffers()) if self.unseen else ():
            self.values[tensor] = 0
        for tensor in tensors(inputs):
            self.values[tensor] = _INPUT

    def start(self) -> None:
        """A pass may outlast the caller's own modes, so it goes below them."""
        # That of `set_default_device` must stay the lowest.
        default = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
        modes = _get_current_function_mode_stack()
        modes.insert(modes.count(default), self)
        _restack(modes)

    def stop(self) -> None:
        _restack([mode for mode in _get_current_function_mode_stack() if mode is not self])

    def known(self, *arguments: Any) -> list[int]:
        return [self.values.get(tensor, self.unseen) for tensor in tensors(arguments)]

    def layers(self, value: Any) -> int:
        """The layers of this pass that the tensors in `value` came from."""
        return reduce(or_, self.known(value), 0) & ~(_INPUT | _POOLED)

    def step(
        self, op: str, args: Sequence[Any], kwargs: Mapping[str, Any], outputs: list[Tensor]
    ) -> int:
        inputs = tensors((args, kwargs))
        sources = [source for source in self.known(inputs) if source & _INPUT]
        if op in _ADD and len(sources) == 2:
            for short, long in (sources, sources[::-1]):
                if (short & ~long & ~_POOLED).bit_count() == 1 < (long & ~short).bit_count():
                    self.shortcuts |= short & ~long
        pooled = reduce(and_, sources, _POOLED) if sources else 0
        if op in _SPREAD and sources and outputs[0].ndim > 2:
            # What was pooled and now meets the positions again was a gate.
            for tensor, source in zip(inputs, self.known(inputs), strict=True):
                if tensor.numel() < outputs[0].numel() or source & _POOLED > pooled:
                    others = (other for other in sources if other != source)
                    self.gates |= source & self.single & ~reduce(or_, others, 0)
        if sources and _pools(op, inputs, outputs[0]):
            pooled = _POOLED
        if outputs[0].ndim > 1:  # not a loss, in which auxiliary heads join the main path
            self._reach(self.layers(inputs))
        return reduce(or_, self.known(inputs), 0) & ~_POOLED | pooled

    def _reach(self, layers: int) -> None:
        self.deepest = max(self.deepest, layers, key=int.bit_count)

    def layer(self, name: str, output: Tensor, axis: int) -> None:
        bit = self.bits[name] = _FIRST_LAYER << len(self.bits)
        self.sources[name] = self.known(output)[0]
        self.values[output] = self.sources[name] | bit
        self._reach(self.layers(output))
        if output.numel() == len(output) * output.shape[axis]:
            self.single |= bit
        if output.shape[axis] == 1:  # one channel is an attention map, and always saturated
            self.gates |= bit

    def finish(self, output: Any, whole: bool) -> dict[str, str | None]:
        """Each layer's reason for not counting; None for those that count.

        With no `output` to go by, the main path is the one through the most layers. A pass that
        is not `whole`, such as `model.features(x)`, may end in a layer that counts.
        """
        end = end_of_main_path(output, self.layers)
        reached = self.deepest if end is None else self.layers(end) or sum(self.bits.values())
        feeding = reduce(or_, (self.sources[n] for n, bit in self.bits.items() if bit & reached), 0)
        spatial = sum(bit for name, bit in self.bits.items() if not self.sources[name] & _POOLED)
        roles: dict[str, str | None] = {}
        for name, bit in self.bits.items():
            source = self.sources[name]
            reasons = {
                SIDE: not (bit & reached and source & _INPUT),
                OUTPUT: not bit & feeding and (whole or bit & self.single),
                GATE: bit & self.gates,
                SHORTCUT: bit & self.shortcuts,
                HEAD: source & _POOLED and bit & self.single and source & spatial,
            }
            roles[name] = next((reason for reason, holds in reasons.items() if holds), None)
        return roles
