"""See, and optionally replace, each layer's output, without putting anything on the model."""

import threading
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.nn.parallel import DataParallel, DistributedDataParallel

from widthtune.errors import WidthtuneError
from widthtune.flow import CONVOLUTIONS, LAYERS, call_name, main_output
from widthtune.saturation.roles import OUTPUT, Roles


def unwrap(model: nn.Module) -> nn.Module:
    """The model inside torch.compile, DataParallel and DDP."""
    if isinstance(model, DataParallel | DistributedDataParallel):
        return unwrap(model.module)
    return unwrap(model._modules["_orig_mod"]) if "_orig_mod" in model._modules else model  # type: ignore[arg-type]


def _key(module: nn.Module) -> int:
    # DataParallel's replicas share this dict with their original; copies have their own.
    return id(module._forward_hooks)


class _Pass(threading.local):
    calls: Counter[str] | None = None
    roles: Roles | None = None
    deferred: list[Callable[[], None]]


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
        self._compiled = any(
            "_orig_mod" in part._modules or part._compiled_call_impl for part in model.modules()
        )
        modules = dict(self.model.named_modules())
        # Attention's output is its out_proj's, which it never calls as a module.
        inner = {m.out_proj for m in modules.values() if isinstance(m, nn.MultiheadAttention)}
        self.names = {
            _key(module): name.replace("_orig_mod.", "")
            for name, module in modules.items()
            if isinstance(module, LAYERS) and module not in inner
        }
        self._traced: set[bool] = set()
        self._pass = _Pass()
        self._hooks: ExitStack | None = None

    def visit(self, name: str, features: Tensor) -> Tensor | None:
        """Take a layer's output, features last. A tensor returned goes on in its place."""
        raise NotImplementedError

    def once_roles_are_known(self, action: Callable[[], None]) -> None:
        """Run `action` now or, in the pass that finds the roles, at its end."""
        if self._pass.roles is None:
            action()
        else:
            self._pass.deferred.append(action)

    def __enter__(self) -> Self:
        if self._hooks is not None:
            raise WidthtuneError(f"This {type(self).__name__} is in use already; make another.")
        hooks = self._hooks = ExitStack()
        before, after = self._before, self._after
        if self._compiled:
            # Compiled code does not notice hooks that come or go.
            torch.compiler.reset()
            hooks.callback(torch.compiler.reset)
            before, after = torch.compiler.disable(before), torch.compiler.disable(after)
            hooks.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", ".* when there are global hooks")
        if any(isinstance(part, nn.TransformerEncoderLayer) for part in self.model.modules()):
            # The fused path calls no submodules.
            mha = torch.backends.mha
            hooks.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
            mha.set_fastpath_enabled(False)
        hooks.enter_context(register_module_forward_pre_hook(before))
        hooks.enter_context(register_module_forward_hook(after, always_call=True))
        hooks.callback(self._end_pass)  # Ctrl-C skips even an always_call hook
        return self

    def __exit__(self, *_: object) -> None:
        if self._hooks is not None:
            self._hooks.close()
            self._hooks = None

    def _before(self, module: nn.Module, args: Any) -> None:
        if _key(module) != _key(self.model):
            return
        self._end_pass()
        self._pass.calls = Counter()
        if module.training not in self._traced:
            self._pass.deferred = []
            self._pass.roles = Roles(args)
            self._pass.roles.__enter__()

    def _end_pass(self) -> Roles | None:
        roles, self._pass.roles, self._pass.calls = self._pass.roles, None, None
        if roles is not None:
            roles.__exit__(None, None, None)
        return roles

    def _after(self, module: nn.Module, args: Any, output: Any) -> Any:
        key, replaced = _key(module), None
        # Checkpointed blocks run again during the backward pass.
        if key in self.names and output is not None and torch._C._current_graph_task_id() < 0:
            replaced = self._layer(module, output)
        if key == _key(self.model) and (roles := self._end_pass()) and output is not None:
            self.roles.update(roles.finish(output))
            self._traced.add(module.training)
            while self._pass.deferred:
                self._pass.deferred.pop(0)()
        return replaced

    def _layer(self, module: nn.Module, output: Any) -> Any:
        name, calls, roles = self.names[_key(module)], self._pass.calls, self._pass.roles
        tensor = main_output(output)
        # Counted from the end, for inputs with no batch axis.
        axis = -1 - len(module.kernel_size) if isinstance(module, CONVOLUTIONS) else -1
        if calls is None:  # `model.forward(x)` or `model.features(x)`: no pass to trace
            self.roles.setdefault(name, OUTPUT if name == [*self.names.values()][-1] else None)
        else:
            name = call_name(name, calls)
            if roles is not None:
                roles.layer(name, tensor, axis)
            elif name not in self.roles:  # a branch that the traced pass did not take
                self._traced.clear()
                return None
        features = self.visit(name, tensor.movedim(axis, -1)) if tensor.numel() else None
        if features is None:
            return None
        tensor = features.movedim(-1, axis)
        return (tensor, *output[1:]) if isinstance(output, tuple) else tensor
