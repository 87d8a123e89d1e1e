"""Refit a norm's weight and bias. `named` holds the arguments of its operator."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from widthtune.models.narrowing.readings import some_rows

_MOST_GAIN = 4  # a channel that has all but lost its signal is not blown up
_MOST_STRETCH = 10
_FEWEST_ROWS = 32  # for statistics to train with


@dataclass(frozen=True)
class Filters:
    """A refitted layer whose output only a norm reads."""

    weight: Tensor  # groups × outputs × channels × kernel positions
    bias: Tensor | None
    lengths: Tensor  # that the filters had in the wide network


def match_moments(named: dict[str, Any], outputs: Tensor, targets: Tensor) -> None:
    """Give each channel the mean and the spread that it has in the wide network."""
    weight, bias = named["weight"], named["bias"]
    ours, theirs = (rows.mean(0) * (bias is not None) for rows in (outputs, targets))
    floor = 1e-8 * targets.square().mean(0) + 1e-12
    gain = ((targets - theirs).square().mean(0) + floor) / (
        (outputs - ours).square().mean(0) + floor
    )
    gain = gain.sqrt().clamp(1 / _MOST_GAIN, _MOST_GAIN)
    weight *= gain
    if bias is not None:
        bias.sub_(ours).mul_(gain).add_(theirs)


def restate(named: dict[str, Any], before: Filters | None) -> None:
    """Leave what a BatchNorm computes as it is. Give it the sample's statistics, so that training
    mode agrees, and the filters `before` it their old length, so that a learning rate does."""
    weight, bias, eps = named["weight"], named["bias"], named["eps"]
    if bias is None or named.get("running_mean") is None or named.get("training"):
        return
    if len(rows := some_rows(named["input"].movedim(1, -1))) < _FEWEST_ROWS:
        return
    mean = rows.mean(0)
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
    named["running_var"].copy_((rows - mean).square().mean(0) * stretch**2)
    weight.copy_(slope / stretch * (named["running_var"] + eps).sqrt())
