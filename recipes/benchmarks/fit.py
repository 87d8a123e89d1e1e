"""python recipes/benchmarks/fit.py

Fits the forecast's constants to the sweeps: once to all pairs, and once without each, so that
score.py can judge every pair by constants that never saw it. Writes reports/constants.csv, whose
first row belongs in widthtune/forecast/constants.py.

A case is the trials of one search, with those that it would skip as not worth their time. Least
squares brings the forecast differences between its cells, and with less weight their level, to the
true ones. The good cells count most, and each constant is drawn towards its default. `interval` is
then set so that the intervals hold COVERAGE of those differences.
"""

import csv
from dataclasses import asdict, replace
from unittest.mock import patch

import numpy as np
from scipy.optimize import least_squares

from widthtune.forecast.constants import Constants
from widthtune.forecast.decision import choose, contenders
from widthtune.forecast.model import Forecast

from grids import Grid
from machine import REPORTS, write_rows
from pairs import PAIRS

FITS = REPORTS / "constants.csv"
START = asdict(Constants())
FREE = [name for name in START if name != "interval"]
GOOD_POINTS = 4  # a cell's weight falls by e for every so many points behind the best
LEVEL = 0.3  # how much a miss counts that all cells share
PULL = 2  # what a factor of e from a default costs, in points of error on one pair
COVERAGE = 0.9  # above the 80% that is promised, as new pairs will fit less well


def family(name):
    """Pairs that share their short runs are left out together."""
    return PAIRS[name].shorts or name


def fitted(without=""):
    row = next(r for r in csv.DictReader(FITS.read_text().splitlines()) if r["without"] == without)
    return Constants(**{name: float(row[name]) for name in START})


def cases_of(grid):
    spaces = [grid.space(budget) for budget in grid.budgets]
    with patch("widthtune.forecast.plan.worth", return_value=np.inf):
        return [(grid, space, grid.search(space, 0, Constants())) for space in spaces]


def misses(case, constants):
    grid, space, trials = case
    forecast = Forecast(space, trials, constants)
    cells = contenders(forecast)
    truth = np.array([grid.truth[cell] for cell in cells])
    weights = np.exp((truth - truth.max()) / GOOD_POINTS)
    off = 100 * np.array([1 - forecast.errors[cell] for cell in cells]) - truth
    off -= (1 - LEVEL) * np.average(off, weights=weights)
    return off * np.sqrt(weights / weights.sum() / len(grid.budgets))


def fit(cases):
    def constants(factors):
        values = zip(FREE, np.exp(factors), strict=True)
        return Constants(**{name: START[name] * factor for name, factor in values})

    def residuals(factors):
        return np.concatenate([*(misses(c, constants(factors)) for c in cases), PULL * factors])

    found = constants(least_squares(residuals, np.zeros(len(FREE)), ftol=0.01, max_nfev=8).x)
    needed = []
    for grid, space, trials in cases:
        forecast = Forecast(space, trials, replace(found, interval=1))
        choice = choose(forecast)
        for cell in set(contenders(forecast)) - {choice}:
            gap, true = forecast.difference(cell, choice), grid.truth[cell] - grid.truth[choice]
            needed.append(abs(true - gap.expected) / (gap.high - gap.expected))
    found = replace(found, interval=np.quantile(needed, COVERAGE))
    return {name: float(f"{value:.2g}") for name, value in asdict(found).items()}


def main(grids):
    cases = [case for grid in grids for case in cases_of(grid)]
    rows = [
        {"without": name} | fit([case for case in cases if family(case[0].name) != name])
        for name in dict.fromkeys(["", *(family(grid.name) for grid in grids)])
    ]
    write_rows(FITS, rows)
    print(rows[0])


if __name__ == "__main__":
    main([*map(Grid, PAIRS)])
