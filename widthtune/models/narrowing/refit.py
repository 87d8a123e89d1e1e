"""Fit each narrow layer in turn, fed by those before it, to give the wide one's kept outputs."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from widthtune.models.narrowing.channels import Site
from widthtune.models.narrowing.norms import Filters, match_moments, restate
from widthtune.models.narrowing.operators import is_norm
from widthtune.models.narrowing.pairing import Pairing
from widthtune.models.narrowing.readings import (
    Observed,
    Reading,
    bias_of,
    by_channel,
    channels_last,
    output_rows,
    read,
    some_rows,
    visit_layers,
)
from widthtune.models.narrowing.regression import rebuild, ridge
from widthtune.models.steps import Axes


class _Refit:
    def __init__(self, model: nn.Module, pairing: Pairing, observed: list[Observed]) -> None:
        self.pairing, self.observed = pairing, observed
        self.fitted: set[int] = set()
        self._stored = {part.untyped_storage().data_ptr() for part in model.parameters()}
        self._claimed: set[int] = set()
        self._uses = Counter(axes for step in pairing.narrow.trace.steps for axes in step.before)
        self._calls = Counter(site.step.layer for site in pairing.narrow.sites[: len(observed)])
        self._filters: dict[Axes, Filters] = {}

    def _claim(self, tensor: Tensor | None) -> bool:
        """Whether this is a parameter, or a view of one, that no earlier call has refitted."""
        if tensor is None or tensor.untyped_storage().data_ptr() not in self._stored:
            return False
        first = tensor.data_ptr() not in self._claimed
        self._claimed.add(tensor.data_ptr())
        return first

    def visit(self, number: int, site: Site, named: dict[str, Any], run: Callable[[], Any]) -> Any:
        wide, seen = self.pairing.wide.sites[number], self.observed[number]
        if is_norm(site.step.op):
            return self._norm(site, named, run, self._kept(seen, wide, site))
        new = read(site, named) if site.queries is None else None
        if not new or not seen.reading:
            return run()
        if len(new.rows) != len(seen.reading.rows) or not self._claim(new.weight):
            return run()
        seen = self._kept(seen, wide, site)
        assert seen.reading
        bias = bias_of(named) if self._claim(bias_of(named)) else None
        self._mix_channels(wide, site, seen.reading, replace(new, centred=bias is not None))
        result = run()
        if seen.outputs is not None and not named.get("transposed"):
            # Neighbouring places tell more of what was dropped than one place does.
            patches = _patches(named) if site.step.op == "convolution" else new.rows
            patches = patches if bias is None else patches - patches.mean(0)
            errors = (seen.outputs - output_rows(site, result)).chunk(len(new.weight), 1)
            for group, weight in enumerate(new.weight):
                weight += ridge(patches[:, group], errors[group]).T.reshape(weight.shape)
            result = run()
        if bias is not None:
            shift = seen.mean - output_rows(site, result).mean(0)
            bias += shift
            channels_last(site, result).add_(shift)
        self.fitted.add(number)
        alone = self._uses[site.step.after[0]] == self._calls[site.step.layer] == 1
        if alone and bias is bias_of(named):
            lengths = seen.reading.weight.norm(dim=(2, 3))
            self._filters[site.step.after[0]] = Filters(new.weight, bias, lengths)
        return result

    def _kept(self, seen: Observed, wide: Site, site: Site) -> Observed:
        """With only the outputs that the narrow site has."""
        if wide.written is None or site.written is None:
            return seen
        kept, _ = self.pairing.places(wide.written, site.written)
        if reading := seen.reading:
            weight = reading.weight.flatten(0, 1)[kept].unflatten(0, (len(reading.weight), -1))
            reading = replace(reading, weight=weight)
        outputs = None if seen.outputs is None else seen.outputs[:, kept]
        return Observed(reading, seen.mean[kept], seen.variance[kept], outputs)

    def _mix_channels(self, wide: Site, site: Site, old: Reading, new: Reading) -> None:
        """Fold into the wide weights the best guess of all their inputs from those left."""
        assert wide.read is not None and site.read is not None
        for group, (theirs, ours) in enumerate(zip(wide.read, site.read, strict=True)):
            before = by_channel(old, group, self.pairing.channels[theirs])
            after = by_channel(new, group, self.pairing.narrow_channels[ours])
            if after.places.shape[1] == before.places.shape[1]:
                sources = self.pairing.sources(ours[after.places[:, 0]])
                places = torch.searchsorted(before.channels, sources)
                kept = torch.where(torch.isin(sources, before.channels), places, -1)
                mixture = rebuild(after.rows, before.rows, kept, new.centred)
                mixed = torch.einsum("nw,owk->onk", mixture, before.weight)
                real = after.places >= 0
                mixed = mixed.unflatten(2, (real.shape[1], -1))[:, real]
                new.weight[group][:, after.places[real]] = mixed

    def _norm(
        self, site: Site, named: dict[str, Any], run: Callable[[], Any], seen: Observed
    ) -> Any:
        if not self._claim(named["weight"]) or named["weight"].ndim != 1:
            return run()
        result = run()
        gain, shift = match_moments(named, output_rows(site, result), seen.mean, seen.variance)
        channels_last(site, result).mul_(gain).add_(shift)
        alone = self._calls[site.step.layer] == 1
        restate(named, self._filters.get(site.step.before[0]) if alone else None)
        return result


def _patches(named: dict[str, Any]) -> Tensor:
    """What a convolution's sampled outputs are computed from: observations × groups × inputs."""
    kernel = named["weight"].shape[2:]
    stride, padding, dilation = (
        (named[key] * len(kernel))[: len(kernel)]  # one number may stand for all axes
        for key in ("stride", "padding", "dilation")
    )
    patches = functional.pad(named["input"], [pad for pad in padding[::-1] for _ in range(2)])
    for dim, (size, step, gap) in enumerate(zip(kernel, stride, dilation, strict=True)):
        patches = patches.unfold(2 + dim, (size - 1) * gap + 1, step)[..., ::gap]
    rows = some_rows(patches.movedim(1, 1 + len(kernel)), 1 + len(kernel))
    return rows.reshape(len(rows), named["groups"], -1)


def refit(model: nn.Module, pairing: Pairing, observed: list[Observed], sample: Tensor) -> set[int]:
    """Changes `model`, and returns the numbers of the sites that were fitted."""
    fit = _Refit(model, pairing, observed)
    visit_layers(model, pairing.narrow, sample, fit.visit)
    return fit.fitted
