"""A trained network as its user gets it: numbers come in the user's units."""

from torch import Tensor, nn

from widthtune.flow import logits_of
from widthtune.training.targets import Numbers, Target


class InUnits(nn.Module):
    def __init__(self, network: nn.Module, target: Numbers) -> None:
        super().__init__()
        self.network, self.target = network, target

    def forward(self, batch: Tensor) -> Tensor:
        count, output = len(self.target.names), self.network(batch)
        if not isinstance(output, Tensor):  # a second pass finds which of its outputs they are
            output = logits_of(self.network, count)(batch)
        return self.target.predict(output.reshape(-1, count))


def as_used(network: nn.Module, target: Target) -> nn.Module:
    return InUnits(network, target).eval() if isinstance(target, Numbers) else network
