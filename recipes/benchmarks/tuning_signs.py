"""python recipes/benchmarks/tuning_signs.py

Whether saturation says where a pretrained network's input is too small, or the network too deep.
For each step up in resolution and each cut in reports/tuning_sweep.csv, the change in the logarithm
of the error rate after full fine-tuning is set against what a short run's profile showed before
that change, and against the change in the frozen features' error.
Writes their rank correlations to reports/tuning_signs.csv.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.stats import spearmanr

from widthtune.forecast.evidence import log_error
from widthtune.training.recipe import FINE_TUNING

from machine import REPORTS, append_row
from tuning_grids import Grid, accuracy
from tuning_sweep import GRID, SCORED, Job


def change(grid, before, after):
    shares = np.array(
        grid.rows[Job(grid.data, before, FINE_TUNING[0])]["saturations"].split(), float
    )
    last = len(shares) // 4
    frozen = [log_error(accuracy(grid.rows[Job(grid.data, cell, 0)])) for cell in (before, after)]
    return {
        "truth": log_error(grid.truth[after] / 100) - log_error(grid.truth[before] / 100),
        "mean_saturation": shares.mean(),
        "tail": shares[-last:].mean() / shares[:-last].mean(),
        "frozen_features": frozen[1] - frozen[0],
    }


def main():
    grids, found = [Grid(data) for data in SCORED], {"resolution": [], "cut": []}
    (REPORTS / "tuning_signs.csv").unlink(missing_ok=True)
    for grid in grids:
        for name in GRID:
            whole = [cell for cell in grid.cells if cell.model == name and not cell.cut]
            found["resolution"] += [change(grid, *pair) for pair in pairwise(whole)]
        cuts = ((replace(cell, cut=None), cell) for cell in grid.cells if cell.cut)
        found["cut"] += [change(grid, whole, cut) for whole, cut in cuts if whole in grid.cells]
    for axis, changes in found.items():
        truth, row = [each.pop("truth") for each in changes], {"axis": axis, "cases": len(changes)}
        for sign in changes[0]:
            row[sign] = round(
                spearmanr([each[sign] for each in changes], truth).statistic.item(), 2
            )
        append_row(REPORTS / "tuning_signs.csv", row)


if __name__ == "__main__":
    main()
