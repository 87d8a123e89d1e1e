"""The search's plan as an Optuna sampler."""

from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from widthtune.checks import WHOLE
from widthtune.forecast.decision import choose
from widthtune.forecast.model import Forecast
from widthtune.forecast.plan import Next, plan, sweep_plan
from widthtune.forecast.space import Space
from widthtune.models.variant import Variant
from widthtune.training.trial import Trial


def parameters(item: Next) -> dict[str, Any]:
    return item.variant.axes() | {"cut": item.variant.cut or WHOLE, "steps": item.steps}


def recorded(trials: Sequence[FrozenTrial]) -> list[Trial]:
    records = (trial.user_attrs.get("record") for trial in trials)
    return [Trial.from_dict(record) for record in records if record]


class PlanSampler(optuna.samplers.BaseSampler):
    """Proposes `width`, `resolution`, `cut` and `steps`, and leaves other parameters to `others`.

    Once the plan is content, it proposes the advice.
    """

    def __init__(
        self, space: Space, others: optuna.samplers.BaseSampler | None = None, sweep: bool = False
    ) -> None:
        self.space, self.sweep = space, sweep
        self.others = others or optuna.samplers.RandomSampler(0)
        self._proposed: dict[int, Next] = {}

    def finished(self, study: optuna.Study) -> list[Trial]:
        return recorded(study.get_trials(deepcopy=False))

    def upcoming(self, study: optuna.Study) -> list[Next]:
        """What the plan asks for, less what is running."""
        running = study.get_trials(deepcopy=False, states=[TrialState.RUNNING])
        taken = {self._proposed.get(trial.number) for trial in running}
        planned = (sweep_plan if self.sweep else plan)(self.space, self.finished(study))
        return [item for item in planned if item not in taken]

    def advice(self, study: optuna.Study) -> Variant:
        return choose(Forecast(self.space, self.finished(study)))

    def proposal(self, study: optuna.Study, number: int) -> Next:
        if number not in self._proposed:
            steps = self.space.first_steps
            self._proposed[number] = next(iter(self.upcoming(study)), None) or Next(
                self.advice(study), steps
            )
        return self._proposed[number]

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        ours = parameters(self.proposal(study, trial.number))
        if param_name in ours:
            return ours[param_name]
        return self.others.sample_independent(study, trial, param_name, param_distribution)
