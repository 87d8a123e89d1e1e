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
    owner: nn.Module
    name: str
    values: Tensor
    laws: list[tuple[str, float]]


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
    return _Drawn(owner, name, values, laws)


def is_geometric(table: Tensor) -> bool:
    """Such as the frequencies of a rotary embedding, which can be laid out in any number."""
    if table.ndim != 1 or len(table) < 4 or not table.is_floating_point():
        return False
    ratios = table[1:] / table[:-1]
    return bool(ratios[0] != 1) and torch.allclose(ratios, ratios[0], rtol=1e-4)


@torch.no_grad()
def initialise(model: nn.Module, original: nn.Module, fresh: bool) -> None:
    """Fill `model`'s tensors. Unless `original` is known to be `fresh`, it may be trained, and
    weights that follow no rule get torch's default."""
    modules = dict(model.named_modules())
    drawn: list[tuple[nn.Module, _Drawn]] = []
    for path, owner in original.named_modules():
        module = modules[path]
        for name, old in (
            *owner.named_parameters(recurse=False),
            *owner.named_buffers(recurse=False),
        ):
            new, varying = getattr(module, name), varying_axes(old.flatten()[:_SAMPLE])
            if varying and isinstance(old, nn.Parameter):
                drawn.append((module, _read(owner, name, old)))
            elif old.shape != new.shape and is_geometric(old):
                exponents = torch.arange(len(new)) * (len(old) / len(new))
                new.copy_(old[0] * (old[1] / old[0]) ** exponents)
            elif old.numel():  # a constant, or a buffer that is constant along its resized axes
                changed = zip(old.shape, new.shape, strict=True)
                new.copy_(old[tuple(slice(None if a == b else 1) for a, b in changed)])
    votes = Counter(law for _, tensor in drawn for law in tensor.laws)
    trained = not fresh and sum(bool(tensor.laws) for _, tensor in drawn) < 0.9 * len(drawn)
    for module, tensor in drawn:
        new, values = getattr(module, tensor.name), tensor.values
        if tensor.laws and not trained:
            kind, gain = max(tensor.laws, key=votes.__getitem__)
            mean, deviation = 0.0, sqrt(gain / _fan(module, tensor.name, kind))
        else:
            mean, deviation = float(values.mean()), float(values.std())
        if (values - mean).abs().max() < 1.8 * values.std() and len(values) > 32:
            new.uniform_(mean - sqrt(3) * deviation, mean + sqrt(3) * deviation)
        else:
            new.normal_(mean, deviation)
    if trained:
        for module in reversed(modules.values()):
            for method in ("reset_parameters", "_reset_parameters"):
                if hasattr(module, method):
                    getattr(module, method)()
