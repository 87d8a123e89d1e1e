"""Which channel of the wide network each channel of the narrow one inherits from."""

from collections import Counter, defaultdict

import torch
from torch import Tensor

from widthtune.models.narrowing.channels import Channels
from widthtune.models.narrowing.trace import Trace


class Pairing:
    """A narrow channel may inherit from any wide one that takes the same route."""

    def __init__(self, wide: Trace, narrow: Trace) -> None:
        self.wide, self.narrow = Channels(wide, narrow), Channels(narrow, wide)
        self.channels, self.narrow_channels = self.wide.channels(), self.narrow.channels()
        self.routes: list[int] = self.wide.routes(self.channels).tolist()
        self._wanted: list[int] = self.narrow.routes(self.narrow_channels).tolist()
        self.quotas = Counter(self._wanted)
        self._sources = torch.full([len(self._wanted)], -1)

    def keep(self, channels: list[int]) -> None:
        """As many wide channels of each route as `quotas` says, if there are that many."""
        offered = _queues(sorted(channels), [self.routes[channel] for channel in sorted(channels)])
        sources = [offered[route].pop() if offered[route] else -1 for route in self._wanted]
        self._sources = torch.tensor(sources)

    def sources(self, narrow: Tensor) -> Tensor:
        """The wide channels for a narrow network's ids, or -1."""
        return self._sources[self.narrow_channels[narrow]]

    def places(self, wide: Tensor, narrow: Tensor) -> tuple[Tensor, bool]:
        """For each of `narrow`'s ids, the place among `wide`'s that it inherits from, and whether
        all have one. Those that have none get places that are left over."""
        channels = self.channels[wide.flatten()].tolist()
        offered = _queues([*range(len(channels))], channels)
        wanted = self.sources(narrow.flatten()).tolist()
        found = [offered[channel].pop() if offered[channel] else None for channel in wanted]
        spare = iter(sorted(place for places in offered.values() for place in places))
        places = [next(spare) if place is None else place for place in found]
        return torch.tensor(places), None not in found

    def inherit(self, name: str, tensor: Tensor) -> tuple[Tensor, bool]:
        """The part of a wide parameter or buffer that is kept, and whether all of it is paired."""
        paired = True
        for dim, ids in sorted(self.wide.state[name].items()):
            places, found = self.places(ids, self.narrow.state[name][dim])
            paired &= found
            if dim == 1 and len(ids) > 1:  # the inputs of a grouped convolution
                parts = zip(tensor.chunk(len(ids)), places.chunk(len(ids)), strict=True)
                tensor = torch.cat([part[:, kept % ids.shape[1]] for part, kept in parts])
            else:
                tensor = tensor.index_select(dim, places)
        return tensor, paired


def _queues(items: list[int], keys: list[int]) -> dict[int, list[int]]:
    """The items under each key, from which `pop` takes the first."""
    queues = defaultdict(list)
    for item, key in zip(items[::-1], keys[::-1], strict=True):
        queues[key].append(item)
    return queues
