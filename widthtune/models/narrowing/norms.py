"""Refit a norm's weight and bias. `named` holds the arguments of its operator."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from widthtune.models.narrowing.readings import moments, some_rows

_MOST_GAIN = 4  # a channel that has all but lost its signal is not blown up
_MOST_STRETCH = 10
_FEWEST_ROWS = 32  # for statistics to train with


@dataclass(frozen=True)
class Filters:
    """A refitted layer whose output only a norm reads."""

    weight: Tensor  # groups × outputs × channels × kernel positions
    bias: Tensor | None
    lengths: Tensor  # that the filters had in the wide network


def match_moments(
    named: dict[str, Any], outputs: Tensor, mean: Tensor, variance: Tensor
) -> tuple[Tensor, Tensor]:
    """Give the channels of `outputs` the mean and the variance that they have when wide.
    Returns the factor and the shift by which the outputs change."""
    weight, bias = named["weight"], named["bias"]
    level, spread = moments(outputs)
    if bias is None:
        spread, variance = spread + level**2, variance + mean**2
    floor = 1e-8 * (variance + mean**2) + 1e-12  # rounding, in a channel that is constant
    gain = ((variance + floor) / (spread + floor)).sqrt().clamp(1 / _MOST_GAIN, _MOST_GAIN)
    weight *= gain
    if bias is None:
        return gain, torch.zeros_like(gain)
    bias.mul_(gain).add_(shift := mean - level * gain)
    return gain, shift


def restate(named: dict[str, Any], before: Filters | None) -> None:
    """Leave what a BatchNorm computes as it is. Give it the sample's statistics, so that training
    mode agrees, and the filters `before` it their old length, so that a learning rate does."""
    weight, bias, eps = named["weight"], named["bias"], named["eps"]
    if bias is None or named.get("running_mean") is None or named.get("training"):
        return
    if len(rows := some_rows(named["input"].movedim(1, -1))) < _FEWEST_ROWS:
        return
    mean, variance = moments(rows)
    slope = weight / (named["running_var"] + eps).sqrt()
    bias += slope * (mean - named["running_mean"])
    stretch = torch.ones_like(slope)
    if before:
        stretch = (before.lengths / before.weight.norm(dim=(2, 3))).nan_to_num(1)
        before.weight.mul_(stretch.clamp_(1 / _MOST_STRETCH, _MOST_STRETCH)[:, :, None, None])
        stretch = stretch.flatten()
        if before.bias is not None:
            before.bias.mul_(stretch)
    named["running_mean"].copy_(mean * stretch)
    named["running_var"].copy_(variance * stretch**2)
    weight.copy_(slope / stretch * (named["running_var"] + eps).sqrt())
