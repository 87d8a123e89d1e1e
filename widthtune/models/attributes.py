"""Bring the plain numbers that modules keep (`head_dim`, `scale`) in line with resized tensors."""

import re
from collections import defaultdict
from math import isclose
from typing import Any

from torch import nn

from widthtune.flow import CONVOLUTIONS
from widthtune.models.sizing import Widths

GUESSES = ("named", "any name", "unambiguous")

_WIDTH = re.compile(
    r"dim|ch(an|s|$|_)|feat|width|plane|hidden|embed|filter|split|normalized_shape|num_parameters"
)
_NEVER = re.compile(r"^_|class|kernel|stride|pad|dilation|patch|window|im(g|age)_size|depth$")


def update_attributes(model: nn.Module, widths: Widths, sizes: list[int], guess: str) -> None:
    """A number changes if it equals a width that its module handles and is named like a width.

    The other GUESSES treat a number differently by whether a fixed size there has the same value:
    "unambiguous" leaves it if so, and "any name" changes it, whatever its name, if not.
    A wrong guess shows as a wrong shape when the model is checked.
    """
    couplings = widths.couplings
    changes: dict[str, dict[int, int]] = defaultdict(dict)
    fixed: dict[str, set[int]] = defaultdict(set)
    # Deeper modules first, so that what a module does itself has the last word.
    for path in sorted(couplings.touched, key=lambda path: -(path.count(".") + bool(path))):
        axes = couplings.touched[path]
        scaled = {couplings.sizes[axis]: sizes[axis] for axis in axes if widths.scales(axis)}
        fixed[path] = {couplings.sizes[axis] for axis in axes if not widths.scales(axis)}
        for size in fixed[path] - set(scaled):
            changes[path].pop(size, None)
        parts = path.split(".")
        for depth in range(len(parts) + 1):
            changes[".".join(parts[:depth])] |= scaled
    for path, module in model.named_modules():
        if path not in changes and next(module.parameters(), None) is None:
            # Used through another method than `forward`, so its work was put down to its owner.
            changes[path] = changes[path.rpartition(".")[0]]
        for name, value in list(vars(module).items()):
            if _NEVER.search(name):
                continue
            named = _WIDTH.search(name)
            if isinstance(value, float) and "scale" in name and path in couplings.attending:
                setattr(module, name, _rescaled(value, changes[path]))
            elif name == "feature_info":
                _update_feature_info(value, changes)
            elif named or guess == "any name":
                sure = named and (guess != "unambiguous" or not module._modules)
                allowed = {a: b for a, b in changes[path].items() if sure or a not in fixed[path]}
                vars(module)[name] = _resized(value, allowed)
        _update_layer(module, sizes[couplings.groups[path]] if path in couplings.groups else None)


def _resized(value: Any, changes: dict[int, int]) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_resized(item, changes) for item in value)
    return changes.get(value, value) if type(value) is int else value


def _rescaled(value: float, changes: dict[int, int]) -> float:
    """Attention's 1 / sqrt(channels), and its inverse."""
    for old, new in changes.items():
        for power in (-0.5, 0.5):
            if isclose(value, old**power):
                return new**power
    return value


def _update_feature_info(stages: Any, changes: dict[str, dict[int, int]]) -> None:
    """timm's list of stages, which necks and feature extractors size themselves by."""
    for stage in stages if isinstance(stages, list) else []:
        known = changes[""] | changes[stage.get("module", "")]
        stage["num_chs"] = _resized(stage["num_chs"], known)


def _update_layer(module: nn.Module, groups: int | None) -> None:
    """torch's own layers are described by their weights, with no guessing."""
    if isinstance(module, CONVOLUTIONS):
        module.groups = groups or module.groups
        counts = module.weight.shape[1] * module.groups, module.weight.shape[0]
        module.in_channels, module.out_channels = counts[::-1] if module.transposed else counts
    elif isinstance(module, nn.Linear):
        module.out_features, module.in_features = module.weight.shape
    elif isinstance(module, nn.GroupNorm):
        module.num_groups = groups or module.num_groups
