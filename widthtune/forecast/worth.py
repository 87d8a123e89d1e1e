"""Whether a short run of the choice should improve the advice enough to pay for its time."""

from numpy.polynomial.hermite_e import hermegauss

from widthtune.forecast.decision import BUDGET_TOLERANCE, choose, contenders, slack
from widthtune.forecast.model import Forecast
from widthtune.training.recipe import FULL_PER_SHORT

# A small network's time is not in its multiplications: time grows about as this power of MACs.
TIME_PER_MACS = 0.75
_OUTCOMES, _CHANCES = hermegauss(15)


def worth(forecast: Forecast) -> float:
    """What a short run of the choice should return, over what it costs.

    For each score that it may reach, the choice is made again. A new choice may shorten full
    training, or win accuracy beyond the tolerance. The least gain that is worth looking for counts
    as much as the run's time.
    """
    space, choice, variants = forecast.space, choose(forecast), contenders(forecast)
    total = 0.0
    for outcome, chance in zip(_OUTCOMES, _CHANCES / _CHANCES.sum(), strict=True):
        after = forecast.surprised(choice, outcome)
        short = after.errors[choice] - min(map(after.errors.__getitem__, variants)) - slack(space)
        time = (space.macs(choose(after)) / space.macs(choice)) ** TIME_PER_MACS
        saved = 0 if short > 0 or space.budgeted else FULL_PER_SHORT * (1 - time)
        total += chance * (100 * max(0, short) / BUDGET_TOLERANCE + saved)
    return total
