"""Tell the main path's layers from shortcuts, gates and heads, by where their outputs go."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import and_, or_
from typing import Any

from torch import Tensor

from widthtune.flow import Flow, main_output, tensors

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


class Roles(Flow[int]):
    """Watches one forward pass. A tensor's value is a bit set of the layers that it came from."""

    def __init__(self, inputs: Any) -> None:
        super().__init__()
        self.bits: dict[str, int] = {}
        self.sources: dict[str, int] = {}
        self.single = self.gates = self.shortcuts = 0
        # Global hooks don't see keyword arguments; then every layer is taken to see the input.
        self.assumed = 0 if tensors(inputs) else _INPUT
        for tensor in tensors(inputs):
            self.values[tensor] = _INPUT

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
            for tensor in inputs:
                source = self.values.get(tensor) or 0
                if tensor.numel() < outputs[0].numel() or source & _POOLED > pooled:
                    others = (other for other in sources if other != source)
                    self.gates |= source & self.single & ~reduce(or_, others, 0)
        if sources and _pools(op, inputs, outputs[0]):
            pooled = _POOLED
        return reduce(or_, self.known(inputs), 0) & ~_POOLED | pooled

    def layer(self, name: str, output: Tensor, axis: int) -> None:
        bit = self.bits[name] = _FIRST_LAYER << len(self.bits)
        self.sources[name] = (self.values.get(output) or 0) | self.assumed
        self.values[output] = self.sources[name] | bit
        if output.numel() == len(output) * output.shape[axis]:
            self.single |= bit
        if output.shape[axis] == 1:  # one channel is an attention map, and always saturated
            self.gates |= bit

    def finish(self, output: Any) -> dict[str, str | None]:
        """Each layer's reason for not counting; None for those that count."""
        every = sum(self.bits.values())
        reached = (self.values.get(main_output(output)) if tensors(output) else None) or every
        feeding = reduce(or_, (self.sources[n] for n, bit in self.bits.items() if bit & reached), 0)
        spatial = sum(bit for name, bit in self.bits.items() if not self.sources[name] & _POOLED)
        roles: dict[str, str | None] = {}
        for name, bit in self.bits.items():
            source = self.sources[name]
            reasons = {
                SIDE: not (bit & reached and source & _INPUT),
                OUTPUT: not bit & feeding,
                GATE: bit & self.gates,
                SHORTCUT: bit & self.shortcuts,
                HEAD: source & _POOLED and bit & self.single and source & spatial,
            }
            roles[name] = next((reason for reason, holds in reasons.items() if holds), None)
        return roles
