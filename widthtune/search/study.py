"""The search's history, as an Optuna study."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState

from widthtune.errors import WidthtuneError, first_line
from widthtune.files import writing
from widthtune.models.builder import LARGEST, SMALLEST
from widthtune.models.scaling import NARROWEST, WIDEST
from widthtune.saturation.profile import Profile
from widthtune.training.trial import Trial, profile_figures

JOURNAL = "study.journal"
_AXES: dict[str, BaseDistribution] = {
    "width": FloatDistribution(NARROWEST, WIDEST, log=True),
    "resolution": IntDistribution(SMALLEST, LARGEST, log=True),
}


@contextmanager
def _quietly() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def open_journal(path: Path) -> JournalStorage:
    if path.exists():
        # A kill or a full disk may leave half a line, which Optuna would append to.
        os.truncate(path, path.read_bytes().rfind(b"\n") + 1)
    # Optuna's own lock is a file that outlives a killed process.
    lock: Any = FileLock(path.with_suffix(".lock"))
    return JournalStorage(JournalFileBackend(str(path), lock))


class History:
    """A trial enters the study once it has ended, in one write, so a kill leaves none half done."""

    def __init__(self, folder: Path, name: str, storage: str | None) -> None:
        self.folder = folder
        with _quietly(), writing(folder):
            try:
                self.study = optuna.create_study(
                    storage=storage or open_journal(folder / JOURNAL),
                    sampler=optuna.samplers.RandomSampler(0),
                    study_name=name,
                    direction="maximize",
                    load_if_exists=True,
                )
            except OSError:
                raise
            except Exception as error:
                where = "The --storage" if storage else folder / JOURNAL
                raise WidthtuneError(
                    f"{where} can't be opened: {first_line(error)}. Check it, or start afresh "
                    "with another."
                ) from error

    def trials(self) -> list[Trial]:
        records = (
            trial.user_attrs.get("record") for trial in self.study.get_trials(deepcopy=False)
        )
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
        with writing(self.folder):
            self.study.add_trial(frozen)

    def remember(self, key: str, measure: Callable[[], Any]) -> Any:
        """A measurement that is made once, so that a resumed search reports the same."""
        if key not in self.study.user_attrs:
            value = measure()
            with writing(self.folder):
                self.study.set_user_attr(key, value)
        return self.study.user_attrs[key]


def profile_attributes(profile: Profile) -> dict[str, Any]:
    """Saturation as trial attributes that optuna-dashboard can show."""
    figures = profile_figures(profile)
    layers = {layer["name"]: round(layer["saturation"], 4) for layer in figures.pop("layers")}
    return figures | {"saturation": layers}
