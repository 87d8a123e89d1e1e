"""An input and the output that a model gave for it, to tell that model from any other."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from widthtune.flow import logits_of
from widthtune.training.hardware import seeded

ROUNDING = 1e-3  # of the largest output; float32 on other processors differs by about 1e-5
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Reference:
    input: Tensor
    output: Tensor
    tolerance: Tensor

    @classmethod
    def of(cls, model: nn.Module, shape: tuple[int, ...]) -> Reference:
        """The input is blotches and noise, so that none of the user's images is given away."""
        with seeded(0, _CPU):
            blotches = functional.interpolate(torch.randn(*shape[:2], 4, 4), shape[2:])
            batch = (blotches + torch.randn(shape) / 2).half()
        output = exact_output(model, batch.float())
        # Some models magnify rounding, and some draw random numbers even in evaluation.
        spread = (exact_output(model, batch.float() * (1 + 1e-6), 1) - output).abs().max()
        return cls(batch, output, ROUNDING * output.abs().max() + 10 * spread)

    def matches(self, model: nn.Module) -> bool:
        output = exact_output(model, self.input.float())
        return output.shape == self.output.shape and torch.allclose(
            output, self.output, rtol=0, atol=self.tolerance.nan_to_num().item(), equal_nan=True
        )


def exact_output(model: nn.Module, batch: Tensor, seed: int = 0) -> Tensor:
    """In full float32, whatever the caller has set: oneDNN may be allowed to use bfloat16."""
    with seeded(seed, _CPU), torch.no_grad(), torch.autocast("cpu", enabled=False):
        one_dnn: Any = torch.backends.mkldnn
        callers, one_dnn.enabled = one_dnn.enabled, False
        try:
            return logits_of(model.eval())(batch).float().contiguous()
        finally:
            one_dnn.enabled = callers
