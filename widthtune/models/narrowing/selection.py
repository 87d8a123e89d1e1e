"""Keep the channels from which the layers that read them can best rebuild their outputs."""

from collections import Counter, defaultdict

import numpy as np
import torch
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor

from widthtune.models.narrowing.pairing import Pairing
from widthtune.models.narrowing.readings import Observed, Reading, by_channel
from widthtune.models.narrowing.regression import TINY, gram

_NOISE = 1e-6  # added to each channel's variance, as a share of it


class _Regression:
    """A layer's outputs on the channels chosen so far, by a Cholesky factor that grows a row at
    a time. `gains` is the share of the outputs' variance that each other channel would add."""

    def __init__(self, reading: Reading, group: int, channels: Tensor) -> None:
        distinct = by_channel(reading, group, channels)
        self.channels = distinct.channels.numpy()
        rows = distinct.rows.double()
        rows = rows - rows.mean(0) if reading.centred else rows
        covariance = gram(rows).div_(len(rows))
        effects = distinct.weight.transpose(0, 1).flatten(1).detach().double()
        if effects.shape[1] > len(effects):  # as good, and smaller
            square = gram(effects.T)
            square.diagonal().mul_(1 + _NOISE).add_(TINY)
            effects = torch.linalg.cholesky(square)
        noise = _NOISE * covariance.diagonal() + TINY
        few = 2 * len(rows) < len(covariance)
        cross = rows.T @ (rows @ effects / len(rows)) if few else covariance @ effects
        cross += noise[:, None] * effects
        covariance.diagonal().add_(noise)
        cross /= ((cross * effects).sum() * len(reading.weight) + TINY).sqrt()  # layers count alike
        self._covariance, self._cross = covariance.numpy(), cross.numpy()
        self._variances = self._covariance.diagonal().copy()
        self._floor = self._variances * _NOISE / 2
        self._explained = np.square(self._cross).sum(1)
        self._factor, self._fitted = np.empty_like(self._covariance), np.empty_like(self._cross)
        self._count, self._rank = 0, len(rows)
        self.gains = self._explained / self._variances

    def add(self, place: int) -> None:
        if self._count == self._rank:  # the sample has no more to tell
            return
        factor, fitted = self._factor[: self._count], self._fitted[: self._count]
        scale = self._variances[place] ** -0.5
        row = (self._covariance[place] - factor[:, place] @ factor) * scale
        fit = (self._cross[place] - factor[:, place] @ fitted) * scale
        overlap = self._cross @ fit - (fitted @ fit) @ factor
        self._explained += row * (row * (fit @ fit) - 2 * overlap)
        self._variances = np.maximum(self._variances - row * row, self._floor)
        self._factor[self._count], self._fitted[self._count] = row, fit
        self._count += 1
        self.gains = self._explained / self._variances


def choose(pairing: Pairing, observed: list[Observed]) -> list[int]:
    """Greedily, until each route has its quota."""
    routes = pairing.routes
    linked = DisjointSet(routes)
    readers = []
    for site, seen in zip(pairing.wide.sites, observed, strict=False):
        if seen.reading and site.read is not None:
            for group, channels in enumerate(pairing.channels[site.read]):
                first, *others = {routes[channel] for channel in channels.tolist()}
                for other in others:
                    linked.merge(first, other)
                readers.append((first, (seen.reading, group, channels)))
    members, reading = defaultdict(list), defaultdict(list)
    for channel, route in enumerate(routes):
        members[linked[route]].append(channel)
    for route, reader in readers:
        reading[linked[route]].append(reader)
    kept, room = [], pairing.quotas.copy()
    for part, channels in members.items():  # one at a time, which bounds the memory
        regressions = [_Regression(*reader) for reader in reading[part]]
        kept += _greedy(np.array(channels), np.array(routes)[channels], room, regressions)
    return kept


def _greedy(
    channels: np.ndarray, routes: np.ndarray, room: Counter[int], regressions: list[_Regression]
) -> list[int]:
    gains = np.where([room[route] > 0 for route in routes.tolist()], 0.0, -np.inf)
    readers = defaultdict(list)
    for regression in regressions:
        spread = np.searchsorted(channels, regression.channels)
        gains[spread] += regression.gains
        for place, index in enumerate(spread.tolist()):
            readers[index].append((regression, place, spread))
    kept = []
    while gains[best := int(gains.argmax())] > -np.inf:
        kept.append(int(channels[best]))
        for regression, place, spread in readers[best]:
            before = regression.gains
            regression.add(place)
            gains[spread] += regression.gains - before
        gains[best] = -np.inf
        room[route := int(routes[best])] -= 1
        if not room[route]:
            gains[routes == route] = -np.inf
    return kept
