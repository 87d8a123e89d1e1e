"""End a network after one of its modules, with pooling and a new classifier."""

import difflib
from typing import Any

import torch
from torch import Tensor, fx, nn

from widthtune.errors import WidthtuneError, first_line
from widthtune.flow import evaluating
from widthtune.models.stages import Call, pooled_outputs, record_calls

HEAD = "classifier"


class WrongCut(WidthtuneError):
    """The model can't end there, though it runs whole."""


class _Reached(Exception):
    pass


class _Undecided(Exception):
    pass


class _UpTo(fx.Tracer):
    """Follows only the code that leads to the cut. Every other module is called as it is.

    `answers` are the outcomes of that code's `if`s, in order.
    """

    def __init__(self, cut: str, answers: list[bool]) -> None:
        super().__init__()
        self.cut, self.answers = cut, iter(answers)
        self.proxy_buffer_attributes = True

    def to_bool(self, obj: Any) -> bool:
        if (answer := next(self.answers, None)) is None:
            raise _Undecided(obj)
        # The other branch is not traced, so an input that would take it must be refused.
        torch._assert((obj != 0) == answer, "This network was cut for inputs of another size.")
        return answer

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return not self.cut.startswith(f"{module_qualified_name}.")

    def call_module(self, m: nn.Module, *rest: Any) -> Any:
        output = super().call_module(m, *rest)
        if self.path_of_module(m) == self.cut:
            raise _Reached(output)
        return output


class _Called(nn.Module):
    """Tracing a model directly would make its optional arguments into inputs."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.__dict__ |= {key: vars(model)[key] for key in ("_modules", "_parameters", "_buffers")}
        self.run = model.forward

    def forward(self, x: Tensor) -> Any:
        return self.run(x)


def _trace(model: nn.Module, end: Call, example: Tensor, answers: list[bool]) -> fx.GraphModule:
    """Adds to `answers` what the example makes of each `if` on a shape."""
    tracer, root = _UpTo(end.name, answers), _Called(model)
    try:
        tracer.trace(root)
    except _Reached as reached:
        last: Any = end.pool(reached.args[0])
        undecided = False
    except _Undecided as question:
        last, undecided = question.args[0], True
    graph, nodes = fx.Graph(), dict[fx.Node, fx.Node]()  # a new graph holds no class of ours
    graph.graph_copy(tracer.graph, nodes)
    graph.output(nodes[last.node])
    traced = fx.GraphModule(root, graph, f"Cut{type(model).__name__}")
    if undecided:
        with evaluating(traced):
            if isinstance(outcome := traced(example), Tensor):
                raise ValueError("the code before it branches on the values of its input")
        answers.append(bool(outcome))
        return _trace(model, end, example, answers)
    traced.graph.eliminate_dead_code()  # auxiliary heads
    traced.delete_all_unused_submodules()
    traced.recompile()
    return traced


def cut_after(model: nn.Module, name: str, example: Tensor, classes: int) -> nn.Module:
    """A torch.fx module that shares what `model` runs up to `name`, and holds nothing else."""
    calls = {call.name: call for call in record_calls(model, example).walk()[1:]}
    if name not in calls:
        near = difflib.get_close_matches(name, calls, n=4)
        hint = f"Did you mean {', '.join(near)}?" if near else "Use a name from named_modules()."
        raise WrongCut(f"The model runs no module called {name!r}. {hint}")
    end = calls[name]
    try:
        if not end.once:
            raise ValueError("it is called more than once")
        if not end.shape:
            raise ValueError("it does not give one tensor of features")
        answers: list[bool] = []
        network = _trace(model.eval(), end, example, answers)
        if _trace(model.train(), end, example, answers).code != network.code:
            raise ValueError("the code before it differs in training, as with functional dropout")
        with evaluating(model), pooled_outputs(model, {name: end}) as expected:
            model(example)
            features = network.eval()(example)
            network(example[:1] if len(example) > 1 else torch.cat([example] * 2))
        if len(features) != len(example) or not torch.allclose(features, expected[name][0]):
            raise ValueError("the code before it can't be traced faithfully")
    except Exception as error:
        raise WrongCut(
            f"The model can't be cut after {name}: {first_line(error)}. Cut it elsewhere, or "
            "leave it whole."
        ) from error
    channels = end.shape[end.axis]
    head: nn.Module = nn.Linear(channels, classes)
    # Such networks normalise before each block and before the head, so not at a block's end.
    if any(isinstance(part, nn.LayerNorm | nn.RMSNorm) for part in model.modules()):
        head = nn.Sequential(nn.LayerNorm(channels), head)
    path = f"new_{HEAD}" if hasattr(network, HEAD) else HEAD
    network.add_submodule(path, head)
    output = network.graph.output_node()
    with network.graph.inserting_before(output):
        output.args = (network.graph.call_module(path, output.args),)
    network.recompile()
    return network.train()
