"""Replay the recorded sweeps, so that no change to the forecast makes the advice worse unseen."""

import csv
import importlib
from pathlib import Path
from statistics import fmean

import pytest

from widthtune.forecast.constants import FITTED
from widthtune.forecast.decision import choose

ROOT = Path(__file__).parents[2]
# Whole networks on five pairs, on which the first release lost 0.15 points and at most 1.1.
FIRST_PAIRS = ("resnet18/imagenette", "resnet18/cifar10", "darknet17/fashion")
FIRST_PAIRS += ("resnet18/trashnet", "mobilenetv1/fashion")


def not_recorded(job):
    pytest.fail(f"The search asks for {job}. Run recipes/benchmarks/score.py to record it.")


@pytest.fixture(scope="module")
def benchmarks():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "recipes/benchmarks")
        score = importlib.import_module("score")
    return score, {name: score.Grid(name, record=not_recorded) for name in score.PAIRS}


def test_the_constants_are_those_that_were_fitted(benchmarks):
    assert benchmarks[0].fitted() == FITTED


def test_the_published_scores_are_what_the_search_gives(benchmarks):
    score, grids = benchmarks
    published = csv.DictReader((ROOT / "reports/advice.csv").read_text().splitlines())
    replayed = [
        {key: "" if value is None else str(value) for key, value in row.items()}
        for name, grid in grids.items()
        for row in score.rows_for(grid, score.fitted(score.family(name)), with_rivals=False)
    ]
    assert replayed == [row for row in published if row["method"] == score.OURS]
    assert fmean(float(row["points_lost"]) for row in replayed) <= 0.5


def test_whole_networks_are_advised_as_well_as_by_the_first_release(benchmarks):
    score, grids = benchmarks
    losses = []
    for grid in map(grids.get, FIRST_PAIRS):
        for budget in (budget for budget in grid.budgets if not budget.params):
            space = grid.space(budget, whole=True)
            best = max(map(grid.truth.get, space.variants)) - (not budget) * score.TOLERANCE
            for seed in range(score.SEEDS):
                choice = choose(score.search(grid, space, seed, FITTED)[0])
                losses.append(max(0, best - grid.truth[choice]))
    assert len(losses) == 60 and fmean(losses) <= 0.16 and max(losses) <= 1.1
