"""The search's history, as an Optuna study."""

from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from widthtune.models.builder import LARGEST, SMALLEST
from widthtune.models.scaling import NARROWEST, WIDEST
from widthtune.saturation.profile import Profile
from widthtune.search.storage import Storage
from widthtune.training.trial import Trial, profile_figures

_AXES: dict[str, BaseDistribution] = {
    "width": FloatDistribution(NARROWEST, WIDEST, log=True),
    "resolution": IntDistribution(SMALLEST, LARGEST, log=True),
}


class History:
    """A trial enters the study once it has ended, in one write, so a kill leaves none half done."""

    def __init__(self, folder: Path, name: str, storage: str | None) -> None:
        self.storage = Storage(folder, storage)
        self.study = self.storage.study(name, optuna.samplers.RandomSampler(0))

    def trials(self) -> list[Trial]:
        with self.storage.errors():
            stored = self.study.get_trials(deepcopy=False)
        records = (trial.user_attrs.get("record") for trial in stored)
        return [Trial.from_dict(record) for record in records if record]

    def add(self, trial: Trial) -> None:
        attributes = profile_attributes(trial.profile) | {
            "seed": trial.run.seed,
            "record": trial.to_dict(),
        }
        frozen = optuna.trial.create_trial(
            state=TrialState.FAIL if trial.failure else TrialState.COMPLETE,
            value=trial.balanced_accuracy,
            params={"width": trial.width, "resolution": trial.resolution},
            distributions=_AXES,
            user_attrs=attributes,
        )
        frozen.datetime_start = datetime.now() - timedelta(seconds=trial.seconds)
        with self.storage.errors():
            self.study.add_trial(frozen)

    def remember(self, key: str, measure: Callable[[], Any]) -> Any:
        """A measurement that is made once, so that a resumed search reports the same."""
        with self.storage.errors():
            if key not in self.study.user_attrs:
                self.study.set_user_attr(key, measure())
            return self.study.user_attrs[key]


def profile_attributes(profile: Profile) -> dict[str, Any]:
    """Saturation as trial attributes that optuna-dashboard can show."""
    figures = profile_figures(profile)
    layers = {layer["name"]: round(layer["saturation"], 4) for layer in figures.pop("layers")}
    return figures | {"saturation": layers}
