"""python recipes/benchmarks/tuning_fit.py

Fits the constants for fine-tuning to reports/tuning_sweep.csv, by the likelihood of all runs, with
a pull to the defaults. reports/tuning_constants.csv gets a row for all the data sets, which is what
widthtune uses, and one without each, by which that set is scored.
"""

import csv
from dataclasses import asdict

import numpy as np
from scipy.optimize import minimize

from widthtune.forecast.tuning.constants import Constants
from widthtune.forecast.tuning.model import observed

from machine import REPORTS
from tuning_grids import Grid
from tuning_sweep import SCORED

ROWS = REPORTS / "tuning_constants.csv"
PULL = 0.5  # how far a constant's logarithm is expected to lie from its default's
START = {name: value for name, value in asdict(Constants()).items() if name != "interval"}


def fit(grids):
    cases = [(grid.spaces(None), list(grid.seen())) for grid in grids]

    def constants(logs):
        return Constants(
            **{k: v * np.exp(x) for (k, v), x in zip(START.items(), logs, strict=True)}
        )

    def loss(logs):
        total = np.sum((logs / PULL) ** 2)
        for spaces, seen in cases:
            _, apart, among = observed(spaces, seen, constants(logs))
            total += apart @ np.linalg.solve(among, apart) + np.linalg.slogdet(among)[1]
        return total / 2

    found = constants(minimize(loss, np.zeros(len(START)), method="L-BFGS-B", tol=1e-5).x)
    return {name: float(f"{value:.2g}") for name, value in asdict(found).items()}


def read_constants():
    rows = csv.DictReader(ROWS.read_text().splitlines())
    return {row.pop("without"): Constants(**{k: float(v) for k, v in row.items()}) for row in rows}


def main():
    grids = [Grid(data) for data in SCORED]
    rows = [{"without": out} | fit([g for g in grids if g.data != out]) for out in ("", *SCORED)]
    with ROWS.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    print(read_constants()[""])


if __name__ == "__main__":
    main()
