"""Run the trials that the plan asks for, until it is content or time is up."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from widthtune.advisor.decision import Next, choose, informed, plan
from widthtune.advisor.evidence import Evidence
from widthtune.advisor.space import Size, Space
from widthtune.advisor.study import History
from widthtune.data.images import Images
from widthtune.training.recipe import Recipe
from widthtune.training.task import Job
from widthtune.training.trial import Run, Trial, run_trial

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

    def run(self) -> bool:
        """Whether the search came to its own end."""
        while upcoming := plan(self.space, trials := self.history.trials()):
            try:
                trial = self._train(upcoming, trials)
            except _OutOfTime:
                return False
            self.history.add(trial)
            if self.on_trial:
                self.on_trial(trial)
        return True

    def _work(self, size: Size) -> float:
        return self.space.macs(size) ** _TIME_PER_MACS

    def _train(self, upcoming: list[Next], trials: list[Trial]) -> Trial:
        size, repeat = upcoming[0]
        done = sum(self._work(Size(trial.width, trial.resolution)) for trial in trials)
        # The time left counts the runs in sight: those planned, and the likeliest answer.
        evidence, ahead = Evidence(self.space, trials), {item.size for item in upcoming}
        if informed(evidence):
            ahead |= {choose(evidence)} - set(evidence.readings)
        work, total = self._work(size), done + sum(map(self._work, ahead))

        def on_step(share: float) -> None:
            self.job.progress(
                f"Searching: trial {len(trials) + 1}, {size}", done + share * work, total
            )
            if time.monotonic() > self.deadline:
                raise _OutOfTime

        on_step(0)
        run = Run(*size, self.recipe, self.seed + repeat)
        return run_trial(self.job.builder, self.images, run, self.job.device, on_step)
