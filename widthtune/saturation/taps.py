"""See, and optionally replace, each layer's output, without putting anything on the model."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from threading import get_ident
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.nn.parallel import DataParallel, DistributedDataParallel

from widthtune.errors import WidthtuneError
from widthtune.flow import CONVOLUTIONS, LAYERS, call_name, tensors
from widthtune.saturation.eager import every_module_called
from widthtune.saturation.roles import Roles


def unwrap(model: nn.Module) -> nn.Module:
    """The model inside torch.compile, DataParallel and DDP."""
    if isinstance(model, DataParallel | DistributedDataParallel):
        return unwrap(model.module)
    return unwrap(model._modules["_orig_mod"]) if "_orig_mod" in model._modules else model  # type: ignore[arg-type]


def _key(module: nn.Module) -> int:
    # DataParallel's replicas share this dict with their original; copies have their own.
    return id(module._forward_hooks)


def _in_backward() -> bool:
    """Checkpointed blocks run again during the backward pass."""
    return torch._C._current_graph_task_id() >= 0


@dataclass
class _Pass:
    """One thread's forward pass. It is `rooted` if it began with a call of the model itself.

    `model.forward(x)` and a wrapper's calls of its parts have no end that a hook sees. Such a
    pass lasts until a layer starts the next one, or the results are read.
    """

    rooted: bool
    training: bool
    weight: float = 1
    roles: Roles | None = None
    calls: Counter[str] = field(default_factory=Counter)
    deferred: list[Callable[[], None]] = field(default_factory=list)


class Taps:
    """Calls `visit` for each layer of `model` while the `with` block lasts.

    The hooks are torch's global ones, so a model that is pickled or copied meanwhile is clean.
    """

    def __init__(self, model: nn.Module) -> None:
        if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
            raise WidthtuneError(
                f"Layers can't be watched in a {type(model).__name__}. Pass a plain nn.Module."
            )
        self.model = unwrap(model)
        self.roles: dict[str, str | None] = {}
        modules = dict(self.model.named_modules())
        # Attention's output is its out_proj's, which it never calls as a module.
        inner = {m.out_proj for m in modules.values() if isinstance(m, nn.MultiheadAttention)}
        self.names = {
            _key(module): name.replace("_orig_mod.", "")
            for name, module in modules.items()
            if isinstance(module, LAYERS) and module not in inner
        }
        self._root = _key(self.model)
        self._traced: set[tuple[bool, bool]] = set()
        self._passes: dict[int, _Pass] = {}  # by thread
        self._hooks: ExitStack | None = None

    def visit(self, name: str, features: Tensor) -> Tensor | None:
        """Take a layer's output, features last. A tensor returned goes on in its place."""
        raise NotImplementedError

    def weigh_pass(self) -> float:
        """How many passes the one that starts stands for. With 0, its layers are not visited."""
        return 1

    @property
    def pass_weight(self) -> float:
        current = self._passes.get(get_ident())  # another thread's read-out may have ended it
        return current.weight if current else 1

    def once_roles_are_known(self, action: Callable[[], None]) -> None:
        """Run `action` now or, in the pass that finds the roles, at its end."""
        current = self._passes.get(get_ident())
        if current and current.roles:
            current.deferred.append(action)
        else:
            action()

    def end_open_passes(self) -> None:
        """Call this before reading results: it ends the passes that have no end of their own."""
        for thread, current in list(self._passes.items()):
            if not current.rooted:
                self._end(thread)

    def __enter__(self) -> Self:
        if self._hooks is not None:
            raise WidthtuneError(f"This {type(self).__name__} is in use already; make another.")
        hooks = self._hooks = ExitStack()
        hooks.enter_context(every_module_called())
        hooks.callback(self._end, get_ident())  # Ctrl-C skips even an always_call hook
        hooks.callback(self.end_open_passes)
        hooks.enter_context(register_module_forward_pre_hook(self._before))
        hooks.enter_context(register_module_forward_hook(self._after, always_call=True))
        return self

    def __exit__(self, *_: object) -> None:
        if self._hooks is not None:
            self._hooks.close()
            self._hooks = None

    def _before(self, module: nn.Module, args: Any) -> None:
        key = _key(module)
        rooted = key == self._root
        if not (rooted or (key in self.names and self._starts(key, args))) or _in_backward():
            return
        self._end(get_ident())
        current = self._passes[get_ident()] = _Pass(rooted, self.model.training)
        if (rooted, current.training) not in self._traced:
            current.roles = Roles(self.model, args if rooted else ())
            current.roles.start()
        else:
            current.weight = self.weigh_pass()

    def _starts(self, key: int, args: Any) -> bool:
        """Whether this call of a layer starts a pass, and is not its second call in one."""
        name, current = self.names[key], self._passes.get(get_ident())
        if current is None or current.rooted or name not in current.calls:
            return current is None
        if current.roles:
            return not current.roles.layers(args)
        return call_name(name, Counter({name: current.calls[name]})) not in self.roles

    def _end(self, thread: int, output: Any = None) -> None:
        current = self._passes.pop(thread, None)
        if current is None or current.roles is None:
            return
        current.roles.stop()
        if current.rooted and output is None:  # it failed
            return
        whole = current.rooted or [*self.names.values()][-1] in current.calls
        self.roles.update(current.roles.finish(output, whole))
        self._traced.add((current.rooted, current.training))
        while current.deferred:
            current.deferred.pop(0)()

    def _after(self, module: nn.Module, args: Any, output: Any) -> Any:
        key = _key(module)
        if key not in self.names and key != self._root:  # most calls, so it comes first
            return None
        current, replaced = self._passes.get(get_ident()), None
        if current is None or _in_backward():
            return None
        if key in self.names and output is not None:
            replaced = self._layer(current, module, output)
        if key == self._root:
            self._end(get_ident(), output)
        return replaced

    def _layer(self, current: _Pass, module: nn.Module, output: Any) -> Any:
        name = call_name(self.names[_key(module)], current.calls)
        if not current.weight:
            return None
        tensor = tensors(output)[0]
        # Counted from the end, for inputs with no batch axis.
        axis = -1 - len(module.kernel_size) if isinstance(module, CONVOLUTIONS) else -1
        if current.roles:
            current.roles.layer(name, tensor, axis)
        elif name not in self.roles:  # a branch that the traced pass did not take
            self._traced.clear()
            return None
        features = self.visit(name, tensor.movedim(axis, -1)) if tensor.numel() else None
        if features is None:
            return None
        tensor = features.movedim(-1, axis)
        return (tensor, *output[1:]) if isinstance(output, tuple) else tensor
