"""python recipes/benchmarks/score.py

Scores the advice, its rivals and some rules of thumb against reports/sweep.csv, by replaying the
recorded short runs and charging each its measured time. A pair is scored on the cells that have
both a short and a full run, so a part of its grid until the sweep is complete.
Writes reports/advice.csv.
"""

import re
from collections import defaultdict
from statistics import fmean

import optuna
import torch

from widthtune.advisor.decision import choose, plan
from widthtune.advisor.evidence import Evidence
from widthtune.advisor.space import Size, Space
from widthtune.models.builder import create_model
from widthtune.models.receptive_field import receptive_fields
from widthtune.saturation.profile import BAND, Layer, Profile
from widthtune.training.recipe import Recipe, classic
from widthtune.training.trial import Run, Trial

from machine import REPORTS, append_row
from sweep import PAIRS, read_rows


class Grid:
    """One pair's recorded runs."""

    def __init__(self, name, rows):
        self.short, full = defaultdict(list), defaultdict(list)
        for row in sorted(rows, key=lambda row: row["seed"]):
            size = Size(float(row["width"]), int(row["resolution"]))
            (full if row["recipe"] == "full" else self.short)[size].append(row)
        pair = PAIRS[name]
        self.sizes = sorted(set(full) & set(self.short))
        self.truth = {
            s: 100 * fmean(float(r["balanced_accuracy"]) for r in full[s]) for s in self.sizes
        }
        self.macs = {size: int(full[size][0]["macs"]) for size in self.sizes}
        self.seconds = sum(float(full[size][0]["cpu_seconds"]) for size in self.sizes)
        self.seeds = min((len(self.short[size]) for size in self.sizes), default=0)
        self.model = create_model(pair.model, pair.widths[0], 32)
        self.fields = receptive_fields(self.model, torch.zeros(1, 3, 32, 32))
        self.classes, self.side = pair.classes, pair.side

    def trial(self, size, seed):
        row = self.short[size][seed % len(self.short[size])]
        parts = (re.split("[=/]", layer) for layer in row["layers"].split())
        profile = Profile(tuple(Layer(name, int(width), int(used)) for name, used, width in parts))
        recipe, accuracy = Recipe(int(row["steps"]), 0), float(row["balanced_accuracy"])
        seconds, error = float(row["cpu_seconds"]), float(row["error"])
        return Trial(Run(*size, recipe, seed), recipe, seconds, accuracy, accuracy, error, profile)


def widthtune_search(grid, sizes, seed, budgeted, use_saturation=True):
    options = {
        "budgeted": budgeted,
        "classic": classic(grid.model),
        "use_saturation": use_saturation,
    }
    space = Space(tuple(sizes), grid.macs.get, grid.classes, grid.side, grid.fields, **options)
    trials = []
    while upcoming := plan(space, trials):
        trials += [grid.trial(size, seed + repeat) for size, repeat in upcoming]
    return choose(Evidence(space, trials)), sum(trial.seconds for trial in trials)


def tpe_search(grid, sizes, seed, budgeted, seconds):
    """On accuracy alone, for as long as our search took. A repeated point is free."""
    study = optuna.create_study(
        direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=3)
    )
    tried = {}
    for _ in range(100):
        if sum(trial.seconds for trial in tried.values()) >= seconds:
            break
        asked = study.ask()
        axes = [sorted({size[axis] for size in sizes}) for axis in (0, 1)]
        size = Size(
            *(
                values[asked.suggest_int(f"axis{n}", 0, len(values) - 1)]
                for n, values in enumerate(axes)
            )
        )
        if size in sizes:
            tried[size] = grid.trial(size, seed)
        study.tell(asked, tried[size].accuracy if size in tried else 0)
    floor = max(trial.accuracy for trial in tried.values()) - (0 if budgeted else 0.01)
    choice = min((size for size in tried if tried[size].accuracy >= floor), key=grid.macs.get)
    return choice, sum(trial.seconds for trial in tried.values())


def band_alone(grid, sizes, seed):
    """The cheapest size at or below the band's upper edge; failing that, the least saturated."""
    trials = []
    for size in sorted(sizes, key=grid.macs.get):
        trials.append(grid.trial(size, seed))
        if trials[-1].mean_saturation <= BAND[1]:
            break
    best = min(trials, key=lambda trial: trial.mean_saturation)
    return Size(best.width, best.resolution), sum(trial.seconds for trial in trials)


def score(name, grid, budget, seed):
    sizes = [size for size in grid.sizes if not budget or grid.macs[size] <= budget]
    ours = widthtune_search(grid, sizes, seed, bool(budget))
    answers = {
        "widthtune": ours,
        "widthtune without saturation": widthtune_search(grid, sizes, seed, bool(budget), False),
        "TPE on accuracy": tpe_search(grid, sizes, seed, bool(budget), ours[1]),
        "largest that fits": (max(sizes, key=grid.macs.get), 0),
        "highest resolution, then widest": (max(sizes, key=lambda size: size[::-1]), 0),
        "band alone": band_alone(grid, sizes, seed),
    }
    best = max(map(grid.truth.get, sizes))
    cheapest = min(grid.macs[size] for size in sizes if grid.truth[size] >= best - 1)
    for method, (size, seconds) in answers.items():
        row = {"pair": name, "cells": len(grid.sizes), "max_macs": budget or "", "seed": seed}
        yield row | {
            "method": method,
            "width": size.width,
            "resolution": size.resolution,
            "points_lost": round(max(0, best - grid.truth[size] - (not budget)), 2),
            "macs_over_cheapest": round(grid.macs[size] / cheapest, 2),
            "share_of_sweep_time": round(seconds / grid.seconds, 3),
        }


def main():
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    (rows := REPORTS / "advice.csv").unlink(missing_ok=True)
    for name in PAIRS:
        grid = Grid(name, [row for row in read_rows() if row["pair"] == name])
        largest = max(grid.macs.values(), default=0)
        # A third, a tenth and a thirtieth of the largest cell, where anything fits.
        budgets = [
            round(largest / part)
            for part in (3, 10, 30)
            if largest / part >= min(grid.macs.values(), default=1)
        ]
        for budget in (None, *budgets):
            for seed in range(grid.seeds):
                for row in score(name, grid, budget, seed):
                    append_row(rows, row)


if __name__ == "__main__":
    main()
