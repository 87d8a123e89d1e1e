"""python recipes/benchmarks/tuning_score.py

Replays the fine-tuning search and its rivals on reports/tuning_sweep.csv, for each data set, budget
and seed, with constants that were fitted without that set. Short runs that are missing are made.
Loss is the points by which the answer ends below the best cell that fits. Rows go to
reports/tuning_advice.csv.
"""

import csv
import heapq
from itertools import product
from statistics import fmean

import optuna

from widthtune.models.variant import Variant

from machine import REPORTS
from tuning_fit import read_constants
from tuning_grids import BUDGETS, Grid, accuracy
from tuning_sweep import FULL, GRID, RUNGS, SCORED, Job

ROWS = REPORTS / "tuning_advice.csv"
SEEDS, DRAWS, MOST_ASKS = (0, 1, 2), 10, 80
# Top-1 at 224 px, as timm publishes it.
IMAGENET = {
    "mobilenetv3_small_100": 67.7,
    "resnet18": 71.5,
    "vit_tiny_patch16_224": 75.5,
    "convnext_atto": 75.7,
    "efficientnet_b0": 77.7,
}


def hyperband(grid, cells, seconds, seed):
    """TPE with Hyperband on full runs, for `seconds`; the run under way then is let finish.

    It is helped: it sees the very runs that are the truth, and pays nothing for its looks at
    accuracy, or for asking for a cell that breaks the budget or has been run.
    """
    study = optuna.create_study(
        study_name=str(seed),  # Hyperband draws its brackets from the name
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=3),
        pruner=optuna.pruners.HyperbandPruner(RUNGS[0], FULL),
    )
    spent, finished, sides = {}, {}, sorted({cell.resolution for cell in cells})

    def objective(trial):
        model = trial.suggest_categorical("model", [*dict.fromkeys(c.model for c in cells)])
        side = sides[trial.suggest_int("resolution", 0, len(sides) - 1)]
        cut = GRID[model][1][0] if trial.suggest_categorical("cut", [False, True]) else None
        if (cell := Variant(1.0, side, cut=cut, model=model)) in finished or cell not in cells:
            return finished.get(cell, float("nan"))
        row = grid.full[Job(grid.data, cell)]
        for step, share in zip(RUNGS, row["rung_accuracies"].split(), strict=True):
            spent[cell] = max(spent.get(cell, 0), grid.seconds(cell) * step / FULL)
            trial.report(float(share), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        spent[cell], finished[cell] = grid.seconds(cell), accuracy(row)
        return finished[cell]

    for _ in range(MOST_ASKS):
        if sum(spent.values()) < seconds and len(finished) < len(cells):
            study.optimize(objective, n_trials=1)
    return max(finished, key=finished.get)


def rules_of_thumb(grid, cells):
    """A model that fits at no resolution has no answer."""
    largest = {c.model: c for c in sorted(cells, key=lambda c: (not c.cut, c.resolution))}
    frozen = {cell: accuracy(grid.rows[Job(grid.data, cell, 0)]) for cell in cells}
    best = {
        "imagenet": largest[max(largest, key=IMAGENET.get)],
        "frozen": max(frozen, key=frozen.get),
    }
    return best | {name: largest.get(name) for name in GRID}


def makespan(seconds, workers):
    loads = [0.0] * workers
    for length in seconds:
        heapq.heapreplace(loads, loads[0] + length)
    return max(loads)


def replay(grid, budget, seed, constants):
    (race, rounds), cells = grid.search(budget, seed, constants), grid.fitting(budget)
    choice, best = race.choice(), max(map(grid.truth.get, cells))
    gaps = {c: race.difference(c, choice) for c in race.front() if c != choice}
    held = [gap.low <= grid.truth[c] - grid.truth[choice] <= gap.high for c, gap in gaps.items()]
    return {
        "data": grid.data,
        "budget": int(budget or 0),
        "seed": seed,
        "model": choice.model,
        "resolution": choice.resolution,
        "cut": choice.cut or "",
        "loss": round(best - grid.truth[choice], 2),
        "confidence": race.assess(True, 1).confidence,
        "intervals": len(held),
        "intervals_held": sum(held),
        "level_error": round(100 * (1 - race.errors[choice]) - grid.truth[choice], 1),
        "runs": len(race.trials),
        "seconds": round(sum(trial.seconds for trial in race.trials), 1),
        "seconds_on_2": round(sum(makespan(each, 2) for each in rounds), 1),
        "seconds_on_8": round(sum(makespan(each, 8) for each in rounds), 1),
        "answer_seconds": grid.seconds(choice),
        "sweep_seconds": round(2 * sum(map(grid.seconds, grid.cells))),
    }


def main():
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    rows, constants = [], read_constants()
    grids = [Grid(data) for data in SCORED]
    for seed, grid, budget in product(SEEDS, grids, BUDGETS):
        row, cells = replay(grid, budget, seed, constants[grid.data]), grid.fitting(budget)
        best = max(map(grid.truth.get, cells))
        draws = (hyperband(grid, cells, row["seconds"], DRAWS * seed + n) for n in range(DRAWS))
        row["hyperband"] = round(best - fmean(map(grid.truth.get, draws)), 2)
        for name, cell in rules_of_thumb(grid, cells).items():
            row[name] = round(best - grid.truth[cell], 2) if cell else ""
        rows.append(row)
    with ROWS.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    for name in ("loss", "hyperband", "imagenet", "frozen", *GRID):
        some = [row for row in rows if row[name] != ""]
        losses, ours = [row[name] for row in some], fmean(row["loss"] for row in some)
        print(f"{name}: mean {fmean(losses):.2f}, worst {max(losses):.2f}; ours there {ours:.2f}")


if __name__ == "__main__":
    main()
