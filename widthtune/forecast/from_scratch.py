"""Training from scratch: each model has its own forecast and plan, and the best of them wins."""

from collections.abc import Sequence
from dataclasses import replace

from widthtune.forecast.confidence import assess, graded, outranked
from widthtune.forecast.decision import best_whole, choose, contenders, neighbours, slack
from widthtune.forecast.evidence import ERROR_FLOOR
from widthtune.forecast.model import Forecast
from widthtune.forecast.outlook import Assessment, Difference, Next, Outlook, Spaces
from widthtune.forecast.plan import next_runs
from widthtune.forecast.reasons import explain
from widthtune.models.variant import Variant
from widthtune.training.trial import Trial

# Some kinds of network start slowly and end well. Between models, a short run may mislead by this
# share of the error rate. It is a guess: no sweep has measured it.
BETWEEN_MODELS = 0.25


class FromScratch(Outlook):
    def __init__(self, spaces: Spaces, trials: Sequence[Trial]) -> None:
        super().__init__(spaces, trials)
        self._forecasts = {
            name: Forecast(space, [trial for trial in trials if trial.model == name])
            for name, space in spaces.items()
        }
        each = self._forecasts.values()
        self.errors = {v: error for forecast in each for v, error in forecast.errors.items()}
        self.trained = {variant for forecast in each for variant in forecast.evidence.trained}
        self._choices = {name: choose(forecast) for name, forecast in self._forecasts.items()}
        self._winner = self._forecasts[self.choice().model]

    def choice(self) -> Variant:
        scored = [variant for variant in self._choices.values() if variant in self.errors]
        if len(scored) < 2:
            return next(iter(scored or self._choices.values()))
        best = min(self.errors[v] for each in self._forecasts.values() for v in contenders(each))
        limit = max(best + slack(self.space), min(map(self.errors.__getitem__, scored)))
        return min((variant for variant in scored if self.errors[variant] <= limit), key=self.macs)

    def _is_out(self, name: str) -> bool:
        own, choice = self._forecasts[name].errors, self.choice()
        tolerance = 100 * slack(self.space)
        return bool(own) and all(self.difference(v, choice).high < -tolerance for v in own)

    def upcoming(self) -> list[Next]:
        running = (f for name, f in self._forecasts.items() if not self._is_out(name))
        return [item for forecast in running for item in next_runs(forecast)]

    def difference(self, variant: Variant, other: Variant) -> Difference:
        if variant.model == other.model:
            return self._forecasts[variant.model].difference(variant, other)
        ours, theirs = self.errors[variant], self.errors[other]
        expected = 100 * (theirs - ours)
        margin = 100 * BETWEEN_MODELS * (ERROR_FLOOR + (ours + theirs) / 2)
        return Difference(expected, expected - margin, expected + margin)

    def beside(self) -> tuple[Variant | None, Variant | None, Variant | None]:
        choice = self.choice()
        return *neighbours(self._winner, choice), best_whole(self._winner) if choice.cut else None

    def front(self) -> list[Variant]:
        if len(self.spaces) == 1 or not self.errors:
            return []
        return self._front_of({*self.trained, *self._choices.values()} & {*self.errors})

    def _rivals(self) -> list[Variant]:
        return [v for v in self._choices.values() if v in self.errors and v != self.choice()]

    def reasons(self) -> list[str]:
        rule, *rest = explain(self._winner)
        rivals = (
            f"{rival.model} with {rival.label} should end "
            f"{self.difference(rival, self.choice()).expected:+.1f} points from it."
            for rival in self._rivals()
        )
        return [rule, *rivals, *rest]

    def assess(self, finished: bool, budget_used: float) -> Assessment:
        own = assess(self._winner, finished, budget_used)
        if not (rivals := self._rivals()):
            return own
        gaps = {rival: self.difference(rival, self.choice()) for rival in rivals}
        across = graded(*outranked(gaps, self.choice(), self.space))
        worst = max(own.confidence, across.confidence, key=("high", "medium", "low").index)
        return replace(own, confidence=worst, warnings=(*own.warnings, *across.warnings))

    def mean_saturation(self) -> float | None:
        return self._winner.mean_saturation(self.choice())

    def band_applies(self) -> bool:
        return self._winner.evidence.band_applies
