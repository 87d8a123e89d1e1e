"""Follow tensors through a real forward pass, whatever Python the model runs on the way."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import fields, is_dataclass
from functools import reduce
from itertools import count
from operator import or_
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

CONVOLUTIONS = (
    nn.Conv1d,
    nn.Conv2d,
    nn.Conv3d,
    nn.ConvTranspose1d,
    nn.ConvTranspose2d,
    nn.ConvTranspose3d,
)
LAYERS = (*CONVOLUTIONS, nn.Linear, nn.MultiheadAttention)
_MAIN_NAMES = ("logits", "out", "output", "main", "pred", "preds", "prediction", "predictions")


def _parts(value: Any) -> Iterable[tuple[Any, Any]]:
    """A container's items with their names or places; nothing for anything else."""
    if isinstance(value, tuple | list):
        return zip(getattr(value, "_fields", range(len(value))), value, strict=False)
    if isinstance(value, Mapping):
        return value.items()
    if is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name, None)) for field in fields(value)]
    return vars(value).items() if isinstance(value, SimpleNamespace) else ()


def tensors(value: Any) -> list[Tensor]:
    """Every tensor in nested tuples, lists, mappings and dataclasses, in order."""
    if isinstance(value, Tensor):
        return [value]
    return [tensor for _, item in _parts(value) for tensor in tensors(item)]


def _named(value: Any, matches: Callable[[str], bool]) -> set[int]:
    """The ids of the tensors that lie, at any depth, under a name that matches."""
    found: set[int] = set()
    for name, item in _parts(value):
        found |= {*map(id, tensors(item))} if matches(str(name).lower()) else _named(item, matches)
    return found


def _candidates(output: Any, classes: int | None, vectors: bool) -> list[Tensor]:
    """The outputs that may be the main one, going by their types, shapes and names."""
    found, auxiliary = tensors(output), _named(output, lambda name: "aux" in name)
    if len(found) == 1:
        return found
    tests: list[Callable[[Tensor], bool]] = [
        lambda tensor: tensor.is_floating_point() and tensor.ndim > 0,
        lambda tensor: id(tensor) not in auxiliary,
        lambda tensor: not vectors or tensor.ndim == 2,
        lambda tensor: classes is None or tensor.shape[1:] == (classes,),
    ]
    for test in tests:
        found = [*filter(test, found)] or found
    for name in _MAIN_NAMES:
        named = _named(output, name.__eq__)
        found = [tensor for tensor in found if id(tensor) in named] or found
    return found


def main_output(output: Any, classes: int | None = None) -> Tensor:
    """The logits, as far as names and shapes tell: of several vectors, the narrowest.

    Only `logits_of` can tell `(aux, logits)` from `(logits, aux)`, so prefer that.
    """
    found = _candidates(output, classes, vectors=True)
    return min(found, key=lambda tensor: tensor.shape[1] if tensor.ndim == 2 else 0)


def _within(layers: int, others: int) -> bool:
    return layers != others and not layers & ~others


def _deepest(found: list[Tensor], layers: Callable[[Tensor], int]) -> Tensor:
    """The first that no other goes on from, or outdoes in depth with no more axes."""

    def outdone(one: Tensor, other: Tensor) -> bool:
        deeper = layers(other).bit_count() > layers(one).bit_count()
        return _within(layers(one), layers(other)) or (deeper and other.ndim <= one.ndim)

    return next(one for one in found if not any(outdone(one, other) for other in found))


def end_of_main_path(output: Any, layers: Callable[[Tensor], int]) -> Tensor | None:
    """`layers` gives the bit set of the layers that a tensor came from."""
    found = _candidates(output, None, vectors=False)
    return _deepest(found, layers) if found else None


def call_name(name: str, calls: Counter[str]) -> str:
    """Count one more call of a module; the second is `name#2`, a layer of its own."""
    calls[name] += 1
    return name if calls[name] == 1 else f"{name}#{calls[name]}"


class Flow[T](TorchFunctionMode):
    """Carries a value from each torch call's inputs to its outputs. It keeps no tensor alive."""

    def __init__(self) -> None:
        super().__init__()
        self.values = WeakIdKeyDictionary()

    def step(
        self, op: str, args: Sequence[Any], kwargs: Mapping[str, Any], outputs: list[Tensor]
    ) -> T | None:
        """The value of this call's outputs."""
        raise NotImplementedError

    def known(self, *arguments: Any) -> list[T]:
        values = (self.values.get(tensor) for tensor in tensors(arguments))
        return [value for value in values if value is not None]

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        op = getattr(func, "__name__", "").strip("_")
        if outputs := tensors(args[0] if op == "setitem" else result):
            value = self.step(op, args, kwargs, outputs)
            for output in outputs:
                self.values[output] = value
        return result


class Ancestry(Flow[int]):
    """A tensor's value is a bit set of the calls with weights that it came from."""

    def __init__(self) -> None:
        super().__init__()
        self._bits = (1 << number for number in count())
        self._probabilities = WeakIdKeyDictionary()

    def step(
        self, op: str, args: Sequence[Any], kwargs: Mapping[str, Any], outputs: list[Tensor]
    ) -> int:
        inputs = tensors((args, kwargs))
        if op in ("softmax", "sigmoid"):
            self._probabilities[outputs[0]] = True
        weighted = any(isinstance(tensor, nn.Parameter) and tensor.ndim > 1 for tensor in inputs)
        return reduce(or_, self.known(inputs), next(self._bits) if weighted else 0)

    def of(self, tensor: Tensor) -> int:
        return self.values.get(tensor) or 0

    def logits(self, output: Any, classes: int | None) -> Tensor:
        found = _candidates(output, classes, vectors=True)
        if not found:
            raise TypeError(f"it returns a {type(output).__name__}, and no tensor")
        return _deepest(sorted(found, key=self._probabilities.__contains__), self.of)

    def is_hidden(self, tensor: Tensor, output: Any, classes: int | None) -> bool:
        """Whether one of the outputs is features, which another output goes on from."""
        feeds = any(_within(self.of(tensor), self.of(other)) for other in tensors(output))
        return feeds and tensor is not self.logits(output, classes)


def logits_of(model: nn.Module, classes: int | None = None) -> Callable[[Tensor], Tensor]:
    """A function from a batch to the model's logits, whatever else it returns with them.

    The first pass in each mode is followed, to find which output they are.
    """
    places: dict[bool, int] = {}

    def columns(output: Tensor) -> Tensor:
        """A model of one number often squeezes its output."""
        return output.reshape(-1, 1) if output.ndim < 2 else output

    def logits(batch: Tensor) -> Tensor:
        if model.training in places:
            return columns(tensors(model(batch))[places[model.training]])
        with Ancestry() as ancestry:
            output = model(batch)
        found, ids = ancestry.logits(output, classes), [*map(id, tensors(output))]
        places[model.training] = ids.index(id(found))
        return columns(found)

    return logits


@contextmanager
def module_stack(model: nn.Module) -> Iterator[list[str]]:
    """The names of the modules now running, outermost first. An exception leaves it as it was."""
    stack = [""]

    def leave(*_: Any) -> None:
        stack.pop()

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if name and not isinstance(module, torch.jit.ScriptModule):
                enter = lambda *_, name=name: stack.append(name)  # noqa: E731
                hooks.enter_context(module.register_forward_pre_hook(enter))
                hooks.enter_context(module.register_forward_hook(leave))
        yield stack


@contextmanager
def evaluating(model: nn.Module) -> Iterator[torch.device]:
    """Evaluation mode with no gradients, then each module's mode as it was. Yields the device."""
    with ExitStack() as restore, torch.no_grad():
        for module in model.modules():
            restore.callback(setattr, module, "training", module.training)
        model.eval()
        yield next(model.parameters(), torch.empty(0)).device
