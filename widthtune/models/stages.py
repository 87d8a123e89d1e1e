"""Where a network could end: its stages, found from one forward pass."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.jit import ScriptModule

from widthtune.flow import CONVOLUTIONS, LAYERS, call_name, evaluating, tensors

MOST_STAGES_CUT = 2
BLOCK_SHARES = (0.75, 0.5, 0.25)  # of the layers, in a network that has no stages
FEWEST_LAYERS = 3


@dataclass
class Call:
    """One call of a module. `start` and `stop` count the layers that had run before and after."""

    name: str
    container: bool
    start: int
    stop: int = 0
    shape: tuple[int, ...] = ()  # of the output, if that is one tensor
    axis: int = 1  # the output's channels
    once: bool = True
    inner: list[Call] = field(default_factory=list)

    @property
    def positions(self) -> int:
        return prod(self.shape[1:]) // self.shape[self.axis] if self.shape else 0

    def walk(self) -> list[Call]:
        return [self, *(call for inner in self.inner for call in inner.walk())]

    def pool(self, output: Tensor) -> Tensor:
        """Images × channels: the mean over positions."""
        others = tuple(dim for dim in range(1, len(self.shape)) if dim != self.axis)
        return output.mean(others) if others else output


def record_calls(model: nn.Module, example: Tensor) -> Call:
    """The tree of module calls in evaluation mode."""
    stack, counts = [Call("", True, 0)], Counter[str]()
    layers: list[tuple[bool, int]] = []  # whether each is a convolution, and its width

    def enter(name: str, module: nn.Module, args: Any) -> None:
        call = Call(name, isinstance(module, nn.Sequential), len(layers))
        stack[-1].inner.append(call)
        stack.append(call)
        counts[name] += 1

    def leave(module: nn.Module, args: Any, output: Any) -> None:
        call = stack.pop()
        if isinstance(module, LAYERS):
            convolution = isinstance(module, CONVOLUTIONS)
            layers.append((convolution, tensors(output)[0].shape[1 if convolution else -1]))
        call.stop = len(layers)
        if layers and isinstance(output, Tensor) and output.ndim > 1:
            call.shape, (convolution, width) = tuple(output.shape), layers[-1]
            # Channels are first or last. The last layer's width tells which, or else its kind.
            first, last = (output.shape[dim] == width for dim in (1, -1))
            call.axis = 1 if (convolution if first == last else first) else output.ndim - 1

    with ExitStack() as hooks, evaluating(model):
        for name, module in model.named_modules():
            if name and not isinstance(module, ScriptModule):
                hooks.enter_context(module.register_forward_pre_hook(partial(enter, name)))
                hooks.enter_context(module.register_forward_hook(leave))
        model(example)
    stack[0].stop = len(layers)
    for call in stack[0].walk():
        call.once = counts[call.name] == 1
    return stack[0]


@contextmanager
def pooled_outputs[Key](
    model: nn.Module, ends: Mapping[Key, Call]
) -> Iterator[dict[Key, list[Tensor]]]:
    """Gathers, batch by batch, what a classifier after each of these calls would be given."""
    found: dict[Key, list[Tensor]] = {key: [] for key in ends}

    def keep(key: Key, module: nn.Module, args: Any, output: Tensor) -> None:
        found[key].append(ends[key].pool(output.detach().to(torch.float32, copy=True)))

    with ExitStack() as hooks:
        for key, end in ends.items():
            module = model.get_submodule(end.name)
            hooks.enter_context(module.register_forward_hook(partial(keep, key)))
        yield found


def kept_layers(
    model: nn.Module, example: Tensor, cuts: Iterable[str]
) -> dict[str, frozenset[str]]:
    """The layers that run before each cut, under the names that a profile gives them."""
    calls, counts = record_calls(model, example).walk(), Counter[str]()
    layers = [c for c in calls if isinstance(model.get_submodule(c.name), LAYERS)]
    names = [call_name(layer.name, counts) for layer in layers]
    stops = {call.name: call.stop for call in calls}
    return {cut: frozenset(names[: stops[cut]]) for cut in cuts}


def _blocks(call: Call, layers: int) -> list[Call]:
    """The chain of blocks: lists of them are opened, as is whatever holds most of the network."""
    held = call.stop - call.start
    if call.inner and held > 1 and (call.container or 2 * held > layers):
        return [block for inner in call.inner for block in _blocks(inner, layers)]
    return [call]


def _outermost(root: Call, block: Call) -> str:
    """`layer3` rather than `layer3.1`, which ends it."""
    for call in root.walk()[1:]:
        last = call
        while last is not block and last.inner:
            last = last.inner[-1]
        if last is block and call.once and call.shape == block.shape:
            return call.name
    return block.name


def last_block(root: Call) -> Call | None:
    """The one whose output the whole network pools."""
    blocks = (block for block in _blocks(root, root.stop)[::-1] if block.once)
    return next((b for b in blocks if len(b.shape) > 2 and b.stop < root.stop), None)


def find_cuts(model: nn.Module, example: Tensor) -> list[str]:
    """The modules after which `model` may sensibly end, the latest first.

    A stage ends where the map shrinks. Use an `example` so large that no map shrinks to a point.
    """
    root = record_calls(model, example)
    chain = [block for block in _blocks(root, root.stop) if block.once and block.positions > 1]
    body = max((block.stop for block in chain), default=0)
    enough = range(FEWEST_LAYERS, body)
    ends = [a for a, b in pairwise(chain) if b.positions < a.positions and a.stop in enough]
    # Of a convolution and the pooling after it, the later end serves for both.
    stages = [*{end.stop: end for end in ends if 4 * end.stop >= body}.values()]
    chosen = stages[::-1][:MOST_STAGES_CUT]
    if not stages:
        blocks = {block.stop: block for block in chain if block.stop in enough}
        nearest = (min(blocks, key=lambda stop: abs(stop - s * body)) for s in BLOCK_SHARES)
        chosen = [blocks[stop] for stop in dict.fromkeys(nearest)] if blocks else []
    return [_outermost(root, block) for block in chosen]
