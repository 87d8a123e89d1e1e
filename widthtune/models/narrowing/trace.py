"""What `Couplings` records of one network, in evaluation and then in training mode."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import BaseTorchFunctionMode

from widthtune.models.axes import Couplings
from widthtune.models.initialise import is_geometric
from widthtune.models.rehearsal import rehearsal
from widthtune.models.steps import MATMULS, Axes, Step


@dataclass(frozen=True)
class Trace:
    sizes: list[int]  # of every axis
    state: dict[str, Axes]  # parameters and buffers
    tables: set[str]  # buffers that a model of any width lays out for itself
    steps: list[Step]
    evaluation: int  # how many of the steps are those of evaluation mode

    def shape(self, axes: Axes) -> list[int]:
        return [self.sizes[axis] for axis in axes]

    def largest(self) -> int:
        """The most numbers in one activation."""
        return max(prod(self.shape(step.after[0])) for step in self.steps if any(step.live))

    def macs(self) -> int:
        total = 0
        for step in self.steps[: self.evaluation]:
            if step.op == "convolution":
                total += prod(self.shape(step.after[0] + step.before[1][1:]))
            elif step.op in MATMULS:
                total += prod(self.shape(step.after[0] + step.before[-2][-1:]))
        return total


def state_of(model: nn.Module) -> dict[str, Tensor]:
    return dict(model.named_parameters()) | dict(model.named_buffers())


@contextmanager
def unfused() -> Iterator[None]:
    """Attention as plain matrix products. torch's fused transformer layers stand back for any
    function mode."""
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), BaseTorchFunctionMode():
        yield


def trace(model: nn.Module, example: Tensor) -> Trace:
    model = copy.deepcopy(model)  # what it caches in a rehearsal is void
    tables = {name for name, buffer in model.named_buffers() if is_geometric(buffer)}
    with rehearsal(model) as running, unfused():
        couplings = Couplings(running)
        couplings.start(example)
        state = {name: couplings.label(tensor) for name, tensor in state_of(model).items()}
        with couplings:
            model.eval()(example)
            evaluation = len(couplings.steps)
            model.train()(example)
    return Trace(couplings.sizes, state, tables, couplings.steps, evaluation)
