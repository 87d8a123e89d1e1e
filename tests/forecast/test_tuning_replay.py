"""The fine-tuning search on the recorded runs: the figures in reports/ are today's."""

import csv
from importlib import import_module
from pathlib import Path
from statistics import fmean

import pytest

from widthtune.forecast.tuning.constants import FITTED

BENCHMARKS = Path(__file__).parents[2] / "recipes" / "benchmarks"


@pytest.fixture
def score(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return import_module("tuning_score")


def test_the_constants_are_those_of_the_fit(score):
    assert score.read_constants()[""] == FITTED


def test_the_recorded_advice_is_what_the_search_gives(score):
    def unrecorded(job):
        pytest.fail(f"The search asks for {job}. Run tuning_score.py again.")

    rows, constants = (
        list(csv.DictReader(score.ROWS.read_text().splitlines())),
        score.read_constants(),
    )
    grids = {data: score.Grid(data, unrecorded) for data in score.SCORED}
    for row in rows:
        data, budget, seed = row["data"], int(row["budget"]) or None, int(row["seed"])
        again = score.replay(grids[data], budget, seed, constants[data])
        assert {key: str(value) for key, value in again.items()}.items() <= row.items()
    assert len(rows) == 36 and fmean(float(row["loss"]) for row in rows) <= 0.5
