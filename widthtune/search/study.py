"""The search's Optuna study."""

from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from widthtune.checks import WHOLE
from widthtune.forecast.space import Space
from widthtune.models.builder import LARGEST, SMALLEST
from widthtune.models.scaling import NARROWEST, WIDEST
from widthtune.saturation.profile import Profile
from widthtune.search.sampler import PlanSampler, recorded
from widthtune.search.storage import Storage, quietly
from widthtune.training.trial import OUT_OF_MEMORY, Trial, profile_figures


def distributions(space: Space) -> dict[str, BaseDistribution]:
    return {
        "width": FloatDistribution(NARROWEST, WIDEST, log=True),
        "resolution": IntDistribution(SMALLEST, LARGEST, log=True),
        "cut": CategoricalDistribution([WHOLE, *space.cuts]),
        "steps": IntDistribution(1, 3_000_000, log=True),
    }


def _worth_keeping(trial: FrozenTrial) -> bool:
    """Memory may have been short only for a while, so a later run tries again."""
    return "record" in trial.user_attrs and trial.user_attrs["record"]["failure"] != OUT_OF_MEMORY


class History:
    """Trials are asked of a study in memory. Each goes to the storage once it has ended, in one
    write, so a kill leaves none half done."""

    def __init__(self, folder: Path, name: str, storage: str | None, sampler: PlanSampler) -> None:
        self.storage, self.sampler = Storage(folder, storage), sampler
        self._stored = self.storage.study(name, sampler)
        with quietly(), self.storage.errors():
            self.study = optuna.create_study(sampler=sampler, direction="maximize")
            self.study.add_trials(filter(_worth_keeping, self._stored.trials))

    def trials(self) -> list[Trial]:
        return recorded(self.study.get_trials(deepcopy=False))

    def ask(self) -> optuna.Trial:
        return self.study.ask(distributions(self.sampler.space))

    def tell(self, asked: optuna.Trial, trial: Trial) -> None:
        attributes = {"seed": trial.run.seed, "record": trial.to_dict()}
        for key, value in (profile_attributes(trial.profile) | attributes).items():
            asked.set_user_attr(key, value)
        state = TrialState.FAIL if trial.failure else TrialState.COMPLETE
        with quietly(), self.storage.errors():
            self._stored.add_trial(self.study.tell(asked, trial.balanced_accuracy, state))


def profile_attributes(profile: Profile) -> dict[str, Any]:
    """Saturation as trial attributes that optuna-dashboard can show."""
    figures = profile_figures(profile)
    layers = {layer["name"]: round(layer["saturation"], 4) for layer in figures.pop("layers")}
    return figures | {"saturation": layers}
