"""Other ways to choose a size, replayed on a Grid. Each returns a size and the seconds it took."""

import optuna

from widthtune.forecast.space import Size
from widthtune.saturation.profile import BAND
from widthtune.training.recipe import SHORT_STEPS

from sweep import RUNGS

MOST_ASKS = 60


def optuna_search(grid, space, seed, draw, seconds, prune):
    """TPE on accuracy alone, with or without Hyperband, for at most `seconds`.

    It is helped: a size that breaks the budget, repeats a run or could not end in time costs it
    nothing, and nor do the looks at accuracy that the pruner needs.
    """
    hyperband = optuna.pruners.HyperbandPruner(RUNGS[0], SHORT_STEPS)
    study = optuna.create_study(
        study_name=f"{seed}-{draw}",  # Hyperband draws its brackets from the name
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=100 * seed + draw, n_startup_trials=3),
        pruner=hyperband if prune else optuna.pruners.NopPruner(),
    )
    spent, finished = {}, {}

    def in_time(size):
        return sum(spent.values()) - spent.get(size, 0) + grid.short_seconds(size) <= seconds

    def objective(trial):
        size = Size(
            space.widths[trial.suggest_int("width", 0, len(space.widths) - 1)],
            space.resolutions[trial.suggest_int("resolution", 0, len(space.resolutions) - 1)],
        )
        if size in finished:
            return finished[size]
        if size not in space.sizes or not in_time(size):
            return float("nan")  # a failed trial, which the sampler learns nothing from
        row = grid.any_short(size, seed)
        whole = float(row["cpu_seconds"])
        for step, accuracy in zip(RUNGS, row["rung_accuracies"].split(), strict=True):
            spent[size] = max(spent.get(size, 0), whole * step / SHORT_STEPS)
            trial.report(float(accuracy), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        spent[size], finished[size] = whole, float(row["balanced_accuracy"])
        return finished[size]

    for _ in range(MOST_ASKS):
        if any(in_time(size) for size in space.sizes if size not in finished):
            study.optimize(objective, n_trials=1)
    return max(finished, key=finished.get), sum(spent.values())


def largest(space):
    return max(space.sizes, key=space.macs), 0


def highest_then_widest(space):
    return max(space.sizes, key=lambda size: size[::-1]), 0


def band_alone(grid, space, seed):
    """From the cheapest up, the first size that is not above the band; or else the nearest."""
    rows = {}
    for size in sorted(space.sizes, key=space.macs):
        rows[size] = grid.any_short(size, seed)
        if float(rows[size]["mean_saturation"]) <= BAND[1]:
            break
    nearest = min(rows, key=lambda size: float(rows[size]["mean_saturation"]))
    return nearest, sum(float(row["cpu_seconds"]) for row in rows.values())
