"""Run the trials that the study asks for, until its plan is content or time is up."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from widthtune.forecast.decision import choose
from widthtune.forecast.model import Forecast
from widthtune.forecast.plan import Next
from widthtune.progress import Progress
from widthtune.search.costs import Costs
from widthtune.search.study import History
from widthtune.search.workers import Runner
from widthtune.training.recipe import Recipe
from widthtune.training.trial import Run, Trial

# A small network's time is not in its multiplications: time grows about as this power of MACs.
_TIME_PER_MACS = 0.75


class _OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Search:
    history: History
    costs: Costs
    recipe: Recipe
    seed: int
    deadline: float
    progress: Progress
    on_trial: Callable[[Trial], None] | None

    def forecast(self) -> Forecast:
        return Forecast(self.history.sampler.space, self.history.trials())

    def run(self, runner: Runner) -> bool:
        """Whether the search came to its own end."""
        sampler = self.history.sampler
        try:
            while upcoming := sampler.upcoming(self.history.study):
                # Sizing takes it that a smaller variant costs less, which timings need not.
                if over := {v for v, _ in upcoming if self.costs.share(v) > 1}:
                    kept = tuple(v for v in sampler.space.variants if v not in over)
                    sampler.space = replace(sampler.space, variants=kept)
                else:
                    self._round(runner, upcoming)
        except _OutOfTime:
            return False
        return True

    def _work(self, item: Next) -> float:
        return item.steps * self.costs.of(item.variant).macs ** _TIME_PER_MACS

    def _round(self, runner: Runner, waiting: list[Next]) -> None:
        history, forecast = self.history, self.forecast()
        space, trials = forecast.space, forecast.evidence.trials
        number, done = len(trials) + 1, sum(self._work(Next(t.variant, t.steps)) for t in trials)
        # The time left counts the runs in sight: those planned, and the likeliest answer.
        ahead = set(waiting)
        if forecast.errors and (choice := choose(forecast)) not in forecast.evidence.trained:
            ahead.add(Next(choice, waiting[0].steps))
        total = done + sum(map(self._work, ahead))

        def tick(share: float) -> None:
            label = f"Searching: trial {number}, {waiting[0].variant.label}"
            self.progress(label, done + share * self._work(waiting[0]), total)
            if time.monotonic() > self.deadline:
                raise _OutOfTime

        tick(0)
        asked, runs = [history.ask() for _ in waiting], []
        for variant, steps in (history.sampler.proposal(history.study, t.number) for t in asked):
            recipe, probed = replace(self.recipe, steps=steps), space.cuts_before(variant.cut)
            runs.append(Run(**variant.axes(), recipe=recipe, seed=self.seed, probed=probed or None))
        for trial in runner(runs, tick):
            history.tell(asked.pop(0), trial)
            done, number = done + self._work(waiting.pop(0)), number + 1
            if self.on_trial:
                self.on_trial(trial)
