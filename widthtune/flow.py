"""Follow tensors through a real forward pass, whatever Python the model runs on the way."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

T = TypeVar("T")

CONVOLUTIONS = (
    nn.Conv1d,
    nn.Conv2d,
    nn.Conv3d,
    nn.ConvTranspose1d,
    nn.ConvTranspose2d,
    nn.ConvTranspose3d,
)
LAYERS = (*CONVOLUTIONS, nn.Linear, nn.MultiheadAttention)


def tensors(value: Any) -> list[Tensor]:
    """Every tensor in nested tuples, lists and mappings, in order."""
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in tensors(item)]
    return []


def main_output(output: Any) -> Tensor:
    """The logits of a model with auxiliary heads, or the result of a layer that returns a tuple."""
    if isinstance(output, Mapping) and "logits" in output:
        output = output["logits"]
    return tensors(output)[0]


def call_name(name: str, calls: Counter[str]) -> str:
    """Count one more call of a module; the second is `name#2`, a layer of its own."""
    calls[name] += 1
    return name if calls[name] == 1 else f"{name}#{calls[name]}"


class Flow(TorchFunctionMode, Generic[T]):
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
