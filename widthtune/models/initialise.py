"""Draw a resized model's weights by the rule that its original's weights follow.

Families set their weights inside constructors that can't be run again at another width. But a
rule such as "normal, with variance 2 / fan-out" can be read off the numbers.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from math import log, prod, sqrt

import torch
from torch import Tensor, nn

from widthtune.models.axes import varying_axes

Fan = Callable[[torch.Size, int], float]

_FANS: dict[str, Fan] = {
    "in": lambda shape, groups: prod(shape[1:]),
    "out": lambda shape, groups: shape[0] * prod(shape[2:]),
    "out per group": lambda shape, groups: shape[0] * prod(shape[2:]) / groups,
    "average": lambda shape, groups: (shape[0] + shape[1]) * prod(shape[2:]) / 2,
    "none": lambda shape, groups: 1,
}
# Variance times fan: torch's default, LeCun or Glorot, He; and the usual fixed deviations.
_LAWS = [(fan, gain) for fan in _FANS if fan != "none" for gain in (1 / 3, 1.0, 2.0)]
_LAWS += [("none", deviation**2) for deviation in (0.001, 0.01, 0.02, 0.1)]
_SAMPLE = 1 << 17


@dataclass(frozen=True)
class _Drawn:
    laws: list[tuple[str, float]]
    mean: float
    deviation: float
    least: float
    most: float
    count: int


def _fan(owner: nn.Module, name: str, kind: str) -> float:
    """A bias goes by the shape of its weight."""
    weight = getattr(owner, name.replace("bias", "weight"), None)
    if not isinstance(weight, Tensor) or weight.ndim < 2:
        return 1
    return _FANS[kind](weight.shape, getattr(owner, "groups", 1))


def _read(owner: nn.Module, name: str, tensor: Tensor) -> _Drawn:
    values = tensor.flatten()[:_SAMPLE].float()
    # torch's truncated normal now and then throws a value at its bound, 100 deviations away.
    values = values[values.abs() <= 20 * values.square().mean().sqrt()]
    power, error = float(values.square().mean()), 4 * sqrt(2 / len(values))
    laws = [
        (kind, gain)
        for kind, gain in _LAWS
        if power > 0  # not so if all but a few values are zero
        and (kind == "none" or _fan(owner, name, kind) > 1)
        and abs(log(power * _fan(owner, name, kind) / gain)) < error
    ]
    mean, deviation, least, most = map(float, (values.mean(), values.std(), *values.aminmax()))
    return _Drawn(laws, mean, deviation, least, most, len(values))


def is_geometric(table: Tensor) -> bool:
    """Such as the frequencies of a rotary embedding, which can be laid out in any number."""
    if table.ndim != 1 or len(table) < 4 or not table.is_floating_point():
        return False
    ratios = table[1:] / table[:-1]
    return bool(ratios[0] != 1) and torch.allclose(ratios, ratios[0], rtol=1e-4)


class Rules:
    """Read once from `original`. Unless that is known to be `fresh`, it may be trained, and
    weights that follow no rule get torch's default."""

    @torch.no_grad()
    def __init__(self, original: nn.Module, fresh: bool) -> None:
        self._drawn: dict[tuple[str, str], _Drawn] = {}
        self._copied: dict[tuple[str, str], Tensor] = {}
        for path, owner in original.named_modules():
            for name, old in (
                *owner.named_parameters(recurse=False),
                *owner.named_buffers(recurse=False),
            ):
                if isinstance(old, nn.Parameter) and varying_axes(old.flatten()[:_SAMPLE]):
                    self._drawn[path, name] = _read(owner, name, old)
                else:
                    self._copied[path, name] = old
        laws = [tensor.laws for tensor in self._drawn.values()]
        self._votes = Counter(law for each in laws for law in each)
        self._trained = not fresh and sum(map(bool, laws)) < 0.9 * len(laws)

    @torch.no_grad()
    def fill(self, model: nn.Module) -> None:
        modules = dict(model.named_modules())
        for (path, name), old in self._copied.items():
            new = getattr(modules[path], name)
            if old.shape != new.shape and is_geometric(old):
                exponents = torch.arange(len(new)) * (len(old) / len(new))
                new.copy_(old[0] * (old[1] / old[0]) ** exponents)
            elif old.numel():  # a constant, or a buffer that is constant along its resized axes
                changed = zip(old.shape, new.shape, strict=True)
                new.copy_(old[tuple(slice(None if a == b else 1) for a, b in changed)])
        for (path, name), tensor in self._drawn.items():
            new, mean, deviation = getattr(modules[path], name), tensor.mean, tensor.deviation
            if tensor.laws and not self._trained:
                kind, gain = max(tensor.laws, key=self._votes.__getitem__)
                mean, deviation = 0.0, sqrt(gain / _fan(modules[path], name, kind))
            reach = max(tensor.most - mean, mean - tensor.least)
            if reach < 1.8 * tensor.deviation and tensor.count > 32:
                new.uniform_(mean - sqrt(3) * deviation, mean + sqrt(3) * deviation)
            else:
                new.normal_(mean, deviation)
        for module in reversed(modules.values()) if self._trained else ():
            for method in ("reset_parameters", "_reset_parameters"):
                if hasattr(module, method):
                    getattr(module, method)()
