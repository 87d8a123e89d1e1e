"""What saturation, receptive fields and probes lead us to expect, before accuracies are compared.

Each axis gives a term of the logarithm of the error rate. Only differences between variants count.
"""

from functools import cache
from itertools import pairwise
from math import exp, log, log2
from statistics import fmean

import numpy as np

from widthtune.forecast.constants import Constants
from widthtune.forecast.evidence import Evidence, log_error
from widthtune.models.variant import Variant
from widthtune.saturation.profile import BAND
from widthtune.training.trial import Trial

THINNING = 1.2  # the odds of mean saturation fall as this power of the width
USUAL_CLASSES = 10


def narrowness(saturation: float) -> float:
    """0 up to the band's lower edge, and rising ever faster above it."""
    return max(0, saturation**2 - BAND[0] ** 2)


class Prior:
    def __init__(self, evidence: Evidence, constants: Constants) -> None:
        self.evidence, self.space, self.constants = evidence, evidence.space, constants
        self.tried = sorted({run.side for run in evidence.runs})
        for method in ("resolution", "width", "_log_odds"):
            setattr(self, method, cache(getattr(self, method)))

    def total(self, variant: Variant) -> float:
        width, side, cut = variant.width, variant.side, variant.cut
        return self.resolution(side) + self.width(width, cut) + self.cut(cut, width, side)

    def large_field(self, side: float) -> bool:
        """Whether the deepest units span twice the input, even along their narrowest path.

        With attention they span it all, so the question is whether the images hold twice as much.
        """
        space = self.space
        return (space.reach if space.tails_apply else space.side) >= 2 * side

    def resolution(self, side: float) -> float:
        """Each run says what the doubling above it gains."""
        term = 0.0
        for low, high in pairwise([*self.tried, max(side, self.tried[-1])]):
            if self.evidence.deep_tail(self.evidence.fullest_run(low)):
                gain = self.constants.deep_tail_gain
            else:
                gain = self.constants.large_field_gain * self.large_field(low)
            term -= gain * log2(max(min(side, high), low if low > self.tried[0] else 0) / low)
        return term

    def _log_odds(self, cut: str | None) -> float | None:
        """Of the mean saturation at width 1, in the layers that the cut keeps."""
        evidence, depth = self.evidence, self.space.depth
        odds = [
            log(share / (1 - share)) + THINNING * log(run.width)
            for run in evidence.learned
            if depth(run.cut) >= depth(cut) and 0 < (share := evidence.around(run, cut)[0] or 0) < 1
        ]
        return fmean(odds) if odds else None

    def saturation(self, width: float, cut: str | None) -> float | None:
        """What a short run of this width should read."""
        odds = self._log_odds(cut)
        return None if odds is None else 1 / (1 + exp(THINNING * log(width) - odds))

    def width(self, width: float, cut: str | None) -> float:
        constants, space = self.constants, self.space
        demand = max(1, space.classes / USUAL_CLASSES) ** constants.classes_power
        demand *= space.training**constants.training_power
        if self.evidence.band_applies:
            ends = (cut, *sorted(space.cuts, key=space.depth, reverse=True))
            # A deeper network than any that has run goes by the deepest that has.
            if share := next(filter(None, (self.saturation(width, end) for end in ends)), None):
                return demand * constants.saturation_cost * narrowness(share)
        # Past the stock width, a gain must be shown.
        return -demand * constants.width_gain * log2(min(width, 1))

    def cut(self, cut: str | None, width: float, side: float) -> float:
        """From the runs that passed through it, at the resolutions around this one."""
        evidence, terms = self.evidence, dict[float, list[float]]()
        for run in evidence.learned:
            probes = {probe.cut: log_error(probe.score) for probe in run.probes}
            if cut and cut in probes:
                # A wider network has more features at the cut, and misses the rest less.
                term = self.constants.probe_cost * (probes[cut] - probes[None])
                term *= (run.width / width) ** self.constants.probe_fading
                terms.setdefault(run.side, []).append(term - self._gain(run, cut))
        if not terms:
            return 0.0
        sides = sorted(terms)
        return float(np.interp(log(side), np.log(sides), [fmean(terms[s]) for s in sides]))

    def _gain(self, run: Trial, cut: str) -> float:
        """Shallow networks are easier to train from scratch."""
        before, after = self.evidence.around(run, cut)
        idle = max(0, 1 - after / before) if self.space.use_saturation and before and after else 0.5
        return self.constants.cut_gain + self.constants.idle_gain * idle
