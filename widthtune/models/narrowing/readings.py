"""Run a network on the sample, and keep some of what each layer reads and writes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from widthtune.flow import tensors
from widthtune.models.narrowing.channels import Channels, Site
from widthtune.models.narrowing.operators import is_norm
from widthtune.models.narrowing.pairing import Pairing
from widthtune.models.narrowing.trace import unfused
from widthtune.models.steps import MATMULS, describe

ROWS = 4096
_QUERIES = 1024
_PART = 1 << 19  # numbers

Visitor = Callable[[int, Site, dict[str, Any], Callable[[], Any]], Any]


@dataclass(frozen=True)
class Reading:
    """What a layer computes its outputs from. In attention, keys are rows and queries weights."""

    rows: Tensor  # observations × groups × channels
    weight: Tensor  # groups × outputs × channels × kernel positions
    centred: bool  # whether a constant in the rows is of no use to the layer


@dataclass(frozen=True)
class Observed:
    """Of one site. The last three describe its outputs."""

    reading: Reading | None
    mean: Tensor
    variance: Tensor
    outputs: Tensor | None  # observations × channels, if a channel is read in several places


class _Visiting(TorchDispatchMode):
    def __init__(self, sites: list[Site], visit: Visitor) -> None:
        super().__init__()
        self.sites, self.visit = enumerate(sites), visit

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op, named = describe(func, args, kwargs or {})
        if op != "convolution" and op not in MATMULS and not is_norm(op):
            return func(*args, **(kwargs or {}))
        number, site = next(self.sites, (0, None))
        if site is None or site.step.op.removeprefix("add") != op.removeprefix("add"):
            raise ValueError("the layers that it runs depend on the input")
        run = partial(_in_parts, func) if op == "convolution" else func
        return self.visit(number, site, named, lambda: run(*args, **(kwargs or {})))


def _in_parts(convolution: Callable[..., Tensor], batch: Tensor, *rest: Any) -> Tensor:
    """On the whole sample it would make several large copies, whose pages cost more to map than
    the products take. NumPy asks for huge pages."""
    if batch.numel() <= _PART or not batch.is_contiguous():
        return convolution(batch, *rest)
    size, first = max(1, _PART // batch[0].numel()), convolution(batch[:1], *rest).numpy()
    whole = torch.from_numpy(np.empty_like(first, shape=(len(batch), *first.shape[1:])))
    for part, output in zip(batch.split(size), whole.split(size), strict=True):
        output.copy_(convolution(part, *rest))
    return whole


def visit_layers(model: nn.Module, channels: Channels, sample: Tensor, visit: Visitor) -> None:
    """One pass in evaluation mode. `visit` runs each layer and norm, and returns its result."""
    with unfused(), _Visiting(channels.sites, visit):
        model.eval()(sample.clone())


def some_rows(values: Tensor, channel_axes: int = 1, most: int = ROWS) -> Tensor:
    """Observations of the last axes, from the same places whenever the others are the same."""
    places = values.shape[:-channel_axes]
    if (count := prod(places)) <= most:
        return values.flatten(0, -channel_axes - 1).clone()
    chosen = torch.randint(count, [most], generator=torch.Generator().manual_seed(0)).sort().values
    return values[torch.unravel_index(chosen, places)]


def channels_last(site: Site, result: Any) -> Tensor:
    """A view of a site's output."""
    output = tensors(result)[0]
    return output if site.step.op in MATMULS or "layer" in site.step.op else output.movedim(1, -1)


def output_rows(site: Site, result: Any) -> Tensor:
    return some_rows(channels_last(site, result)[None])


def read(site: Site, named: dict[str, Any]) -> Reading | None:
    """A layer's `weight` is a view, so writing to it changes the layer."""
    if site.read is None:
        return None
    groups, centred = len(site.read), bias_of(named) is not None
    if site.step.op == "convolution":
        weight = named["weight"].flatten(2).unflatten(0, (groups, -1))
        rows = some_rows(named["input"].movedim(1, -1)).unflatten(1, (groups, -1))
        return Reading(rows, weight.transpose(1, 2) if named["transposed"] else weight, centred)
    left, right = tensors(named)[-2:]
    if site.queries is None:
        return Reading(some_rows(left)[:, None], right.T[None, :, :, None], centred)
    queries, keys = (
        part.reshape(-1, groups, *part.shape[-2:]).transpose(1, 2) for part in (left, right.mT)
    )
    weight = some_rows(queries, 2, _QUERIES).transpose(0, 1)[..., None]
    return Reading(some_rows(keys, 2), weight, centred=True)


def bias_of(named: dict[str, Any]) -> Tensor | None:
    return named["self"] if "mat1" in named else named.get("bias")


def moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    mean = rows.mean(0)
    return mean, (rows - mean).square_().mean(0)


def observe(model: nn.Module, pairing: Pairing, sample: Tensor) -> list[Observed]:
    """One entry for each site that evaluation mode reaches."""
    seen: list[Observed] = []

    def visit(_: int, site: Site, named: dict[str, Any], run: Callable[[], Any]) -> Any:
        result, reading = run(), read(site, named)
        outputs = output_rows(site, result)
        mean, variance = moments(outputs)
        several = False
        if reading and site.read is not None and site.queries is None:
            if not variance.isfinite().all():
                raise ValueError(f"layer {site.step.layer} gives NaN or infinite values")
            distinct = len(pairing.channels[site.read[0]].unique())
            several = reading.weight[0, 0].numel() > distinct
        seen.append(Observed(reading, mean, variance, outputs if several else None))
        return result

    visit_layers(model, pairing.wide, sample, visit)
    return seen


@dataclass(frozen=True)
class Distinct:
    """One group of a `Reading`, by its distinct channels. One that is read in several places, as
    after flattening, is observed in each, and they count as kernel positions."""

    channels: Tensor
    rows: Tensor  # observations × channels
    weight: Tensor  # outputs × channels × positions
    places: Tensor  # channels × places, with -1 where a channel has fewer


def by_channel(reading: Reading, group: int, channels: Tensor) -> Distinct:
    distinct, counts = channels.unique(return_counts=True)
    places = torch.full((len(distinct), int(counts.max())), -1)
    places[torch.arange(places.shape[1]) < counts[:, None]] = channels.argsort(stable=True)
    rows, weight = reading.rows[:, group], reading.weight[group]
    if not torch.equal(distinct, channels):
        rows = some_rows((rows[:, places] * (places >= 0)).mT)
        weight = (weight[:, places] * (places >= 0)[..., None]).flatten(2)
    return Distinct(distinct, rows, weight, places)
