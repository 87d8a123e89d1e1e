"""Run the trials that the plan asks for, until it is content or time is up."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from widthtune.data.images import Images
from widthtune.forecast.decision import Next, choose, informed, plan, sweep_plan
from widthtune.forecast.evidence import Evidence
from widthtune.forecast.space import Size, Space
from widthtune.search.study import History
from widthtune.search.workers import Runner
from widthtune.training.recipe import Recipe
from widthtune.training.task import Job
from widthtune.training.trial import Run, Trial

# A small network's time is not in its multiplications: time grows about as this power of MACs.
_TIME_PER_MACS = 0.75


class _OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Search:
    job: Job
    images: Images
    space: Space
    history: History
    recipe: Recipe
    seed: int
    deadline: float
    on_trial: Callable[[Trial], None] | None

    def run(self, runner: Runner, sweep: bool) -> bool:
        """Whether the search came to its own end."""
        try:
            while upcoming := (sweep_plan if sweep else plan)(self.space, self.history.trials()):
                self._round(runner, upcoming)
        except _OutOfTime:
            return False
        return True

    def _work(self, size: Size) -> float:
        return self.space.macs(size) ** _TIME_PER_MACS

    def _round(self, runner: Runner, upcoming: list[Next]) -> None:
        trials, waiting = self.history.trials(), [item.size for item in upcoming]
        number = len(trials) + 1
        done = sum(self._work(Size(trial.width, trial.resolution)) for trial in trials)
        # The time left counts the runs in sight: those planned, and the likeliest answer.
        evidence, ahead = Evidence(self.space, trials), set(waiting)
        if informed(evidence):
            ahead |= {choose(evidence)} - set(evidence.readings)
        total = done + sum(map(self._work, ahead))

        def tick(share: float) -> None:
            label = f"Searching: trial {number}, {waiting[0]}"
            self.job.progress(label, done + share * self._work(waiting[0]), total)
            if time.monotonic() > self.deadline:
                raise _OutOfTime

        tick(0)
        runs = [Run(*size, self.recipe, self.seed + repeat) for size, repeat in upcoming]
        for trial in runner(runs, tick):
            self.history.add(trial)
            done, number = done + self._work(waiting.pop(0)), number + 1
            if self.on_trial:
                self.on_trial(trial)
