"""Tell a search that came to nothing, whose folder may be used again with other settings."""

from pathlib import Path

from optuna.trial import TrialState

from widthtune.search.result import RESULT, Recommendation
from widthtune.search.storage import JOURNAL, open_journal


def without_scores(path: Path) -> bool:
    """Whether `path` is a search's result or journal in which no trial succeeded."""
    if path.name == RESULT:
        result = Recommendation.load(path)
        return not result.choice.full_accuracy and all(trial.failure for trial in result.trials)
    if path.name == JOURNAL:
        storage = open_journal(path)
        return not any(
            storage.get_n_trials(study._study_id, TrialState.COMPLETE)
            for study in storage.get_all_studies()
        )
    return False
