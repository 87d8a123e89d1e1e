"""One mapping from a set's values to bytes, so that brightness between images keeps its meaning."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_TAIL = 0.001
_MOST_VALUES = 65_536


@dataclass(frozen=True)
class ValueRange:
    """The values that become 0 and 255: one pair for all channels, or a pair for each."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    def to_bytes(self, values: np.ndarray) -> np.ndarray:
        low, high = (np.array(ends, np.float32) for ends in (self.low, self.high))
        inside = np.nan_to_num(values.astype(np.float32)).clip(low, high)
        scaled = (inside - low) / np.where(high > low, high - low, 1)
        return (scaled * 255).round().astype(np.uint8)


BYTES, UNIT = ValueRange((0,), (255,)), ValueRange((0,), (1,))


def quantiles(values: np.ndarray) -> np.ndarray:
    """4 × C: each channel's least value, the two ends of its bulk, and its greatest."""
    found = np.full((4, values.shape[2]), np.nan, np.float32)
    for channel, plane in enumerate(values.transpose(2, 0, 1)):
        if (finite := plane[np.isfinite(plane)]).size:
            ordered = np.sort(finite[:: 1 + finite.size // _MOST_VALUES])
            tail = int(np.ceil(_TAIL * (len(ordered) - 1)))
            found[:, channel] = finite.min(), ordered[tail], ordered[-1 - tail], finite.max()
    return found


def _ends(found: Sequence[np.ndarray]) -> np.ndarray:
    stacked = np.stack(found)
    return np.nan_to_num([*np.fmin.reduce(stacked[:, :2]), *np.fmax.reduce(stacked[:, 2:])])


def range_of_arrays(found: Sequence[np.ndarray]) -> ValueRange:
    """From the images' `quantiles`. Arrays may have been normalised channel by channel."""
    low, _, _, high = _ends(found)
    for usual in (UNIT, BYTES):  # kept exactly, unless little of one is used
        if low.min() >= 0 and usual.high[0] / 4 < high.max() <= usual.high[0]:
            return usual
    return ValueRange(tuple(low.tolist()), tuple(high.tolist()))


def range_of_files(found: Sequence[np.ndarray]) -> ValueRange:
    """From the images' `quantiles`. Red, green and blue share a range, so that colours stay."""
    if max(each.shape[1] for each in found) in (1, 3):
        found = [channel[:, None] for each in found for channel in each.T]
    least, low, high, most = _ends(found).astype(float)
    # A stuck pixel or a "no data" value must not flatten everything else.
    reach = np.where(high > low, high - low, np.inf)
    low, high = np.maximum(least, low - reach), np.minimum(most, high + reach)
    return ValueRange(tuple(low.tolist()), tuple(high.tolist()))
