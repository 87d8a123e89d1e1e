"""Files of each format, as a release wrote them. They must open in every later release."""

import shutil
from pathlib import Path

import optuna
import pytest
import torch

import widthtune
from widthtune.search.sampler import recorded

from samples import CLASSES, picture, tiny

STORED = Path(__file__).parent / "stored" / "format-1"


def test_a_result_and_its_study(tmp_path):
    result = widthtune.Recommendation.load(STORED)
    assert (result.width, result.resolution, len(result.trials[0].layers)) == (0.125, 64, 17)
    folder = shutil.copytree(STORED, tmp_path / "copy")
    backend = optuna.storages.journal.JournalFileBackend(str(folder / "study.journal"))
    study = optuna.load_study(study_name=None, storage=optuna.storages.JournalStorage(backend))
    assert tuple(recorded(study.trials, result.model)) == result.trials


def test_a_result_of_format_2():
    result = widthtune.Recommendation.load(STORED.with_name("format-2"))
    assert (result.cut, result.whole.cut, result.budget.params) == ("8", None, 20e3)


@pytest.mark.parametrize("folder", ["format-1", "format-2"])
def test_a_trained_model(folder):
    model, preprocess, classes = widthtune.load(STORED.with_name(folder) / "trained", tiny)
    batch = torch.stack([preprocess(picture(7, channel)) for channel in (2, 1, 0)])
    assert classes == CLASSES and model(batch).argmax(1).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"format": 3}', "Upgrade"), ('{"form', "can't be read"), ('{"format": 1}', "damaged")],
)
def test_newer_and_damaged_files(tmp_path, content, message):
    (tmp_path / "result.json").write_text(content)
    with pytest.raises(widthtune.WidthtuneError, match=message):
        widthtune.Recommendation.load(tmp_path)
