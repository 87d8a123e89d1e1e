"""SaturationTracker: running moments of each layer's outputs, read out as a profile."""

import threading
from collections.abc import Iterable
from typing import Self

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import register_optimizer_step_post_hook

from widthtune.saturation.moments import Moments, check_delta, dimension, dimension_from_half
from widthtune.saturation.profile import Layer, Profile, Skipped
from widthtune.saturation.roles import OUTPUT
from widthtune.saturation.sampling import Sampler
from widthtune.saturation.taps import Taps

WIDEST = 8192  # such a layer's sums take half a gigabyte


def _merged(parts: Iterable[tuple[str, Moments]]) -> dict[str, Moments]:
    merged: dict[str, Moments] = {}
    for name, moments in parts:
        merged.setdefault(name, Moments(moments.width)).merge(moments)
    return merged


class SaturationTracker(Taps):
    """Measures saturation during any forward passes made inside its `with` block.

    `delta` is the share of the variance to explain. `exact` uses every step and position instead
    of a sample. `every_layer` also measures shortcuts, gates and the head's hidden layers.
    """

    def __init__(
        self,
        model: nn.Module,
        delta: float = 0.99,
        *,
        exact: bool = False,
        every_layer: bool = False,
    ) -> None:
        super().__init__(model)
        check_delta(delta)
        self.delta, self.exact, self.every_layer = delta, exact, every_layer
        self.history: list[Profile] = []
        self._groups = [
            part.process_group
            for part in model.modules()
            if isinstance(part, DistributedDataParallel)
        ]
        self._too_wide: set[str] = set()
        self._lock = threading.Lock()
        self._moments: dict[tuple[str, torch.device], Moments] = {}
        self._sampler = Sampler(self.model)
        self._stepped = False  # an optimizer has stepped since the last pass
        self._profile: Profile | None = None

    def __enter__(self) -> Self:
        super().__enter__()
        assert self._hooks
        self._hooks.enter_context(register_optimizer_step_post_hook(self._after_step))
        return self

    def _after_step(self, *_: object) -> None:
        self._stepped = True

    def weigh_pass(self) -> float:
        # Only training steps are passed over. Other batches are often sorted, and one of them may
        # be all that there is of a class.
        with self._lock:
            stepped, self._stepped = self._stepped, False
            sampled = stepped and self.model.training and not self.exact
            return self._sampler.step_weight() if sampled else 1

    def _counts(self, name: str) -> bool:
        role = self.roles.get(name)
        return name not in self._too_wide and (
            role is None or (self.every_layer and role != OUTPUT)
        )

    def visit(self, name: str, features: Tensor) -> None:
        width = features.shape[-1]
        if width > WIDEST:
            self._too_wide.add(name)
        if not self._counts(name):
            return
        features, weight = features.detach(), self.pass_weight * features.numel() / width
        if self.exact:  # copied, since an in-place operation may follow
            rows = features.clone(memory_format=torch.contiguous_format).view(-1, width)
        else:
            with self._lock:
                rows = self._sampler.rows(name, features, weight)
        self.once_roles_are_known(lambda: self._add(name, rows, weight))

    def _add(self, name: str, rows: Tensor, weight: float) -> None:
        if not self._counts(name):
            return
        with self._lock:
            if (key := (name, rows.device)) not in self._moments:
                width = rows.shape[1]
                self._moments[key] = (
                    Moments(width) if self.exact else self._sampler.moments(name, width)
                )
            self._moments[key].add(rows, weight)
            self._profile = None

    def moments(self) -> dict[str, Moments]:
        """Each measured layer's moments, merged over devices and DDP ranks."""
        self.end_open_passes()
        with self._lock:
            merged = _merged((name, moments) for (name, _), moments in self._moments.items())
        if not self._groups:
            return merged
        ranks: list[dict[str, Moments]] = [{}] * self._groups[0].size()
        distributed.all_gather_object(ranks, merged, group=self._groups[0])
        return _merged(part for rank in ranks for part in rank.items())

    def profile(self) -> Profile:
        """The profile of all passes since the last `reset`. Under DDP, every rank must call it."""
        self.end_open_passes()
        if self._profile is None or self._groups:
            self._profile = self._read(self.moments())
        return self._profile

    def _read(self, moments: dict[str, Moments]) -> Profile:
        layers, skipped, diverged = [], [], False
        for name in {**self.roles, **dict.fromkeys(self.names.values())}:
            found = moments.get(name)
            if not self._counts(name):
                reason = self.roles.get(name) or f"wider than {WIDEST:,} channels"
            elif found is None:
                reason = "never called as a module"
            elif not found.finite():
                reason, diverged = "not finite: the network has diverged", True
            elif found.count <= found.width:
                reason = f"too few observations: {found.count} for {found.width} channels"
            elif (covariance := found.summary()[1]).trace() <= 0:
                reason = "constant output"
            else:
                used = self._dimension(covariance, found.thinning())
                layers.append(Layer(name, found.width, used))
                continue
            skipped.append(Skipped(name, reason))
        return Profile(tuple(layers), tuple(skipped), diverged)

    def _dimension(self, covariance: Tensor, thinning: float) -> int:
        # The sums need float64; the shares of their eigenvalues don't.
        covariance = covariance.div_(covariance.trace()).float()
        with torch.autocast("cpu", enabled=False):
            quick = None if self.exact else dimension_from_half(covariance, self.delta, thinning)
        return quick or dimension(torch.linalg.eigvalsh(covariance), self.delta, thinning)

    def reset(self) -> None:
        """End an epoch: add its profile to `history`, if it saw anything, and start afresh."""
        self.end_open_passes()
        if self._moments or self._groups:
            self.history.append(self.profile())
        with self._lock:
            self._moments.clear()
            self._sampler.restart()
            self._profile = None
