"""Other ways to choose a size, replayed on a Grid. Each returns a size and the seconds it took."""

import optuna

from widthtune.models.variant import Variant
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
        size = Variant(
            space.widths[trial.suggest_int("width", 0, len(space.widths) - 1)],
            space.resolutions[trial.suggest_int("resolution", 0, len(space.resolutions) - 1)],
            cut=trial.suggest_categorical("cut", [None, *space.cuts]),
        )
        if size in finished:
            return finished[size]
        if size not in space.variants or not in_time(size):
            return float("nan")  # a failed trial, which the sampler learns nothing from
        row = grid.short(size, seed)[1]
        whole = float(row["cpu_seconds"])
        for step, accuracy in zip(RUNGS, row["rung_accuracies"].split(), strict=True):
            spent[size] = max(spent.get(size, 0), whole * step / SHORT_STEPS)
            trial.report(float(accuracy), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        spent[size], finished[size] = whole, float(row["balanced_accuracy"])
        return finished[size]

    for _ in range(MOST_ASKS):
        if any(in_time(size) for size in space.variants if size not in finished):
            study.optimize(objective, n_trials=1)
    return max(finished, key=finished.get, default=min(space.variants, key=space.macs)), sum(
        spent.values()
    )


def largest(space):
    return max(space.variants, key=space.macs), 0


def highest_then_widest(space):
    return max(space.variants, key=lambda v: (v.resolution, v.width, space.depth(v.cut))), 0


def drop_the_last_stage(space):
    """Then the highest resolution, and then the widest."""
    last = max(space.cuts, key=space.depth, default=None)
    return max(space.variants, key=lambda v: (v.cut == last, v.resolution, v.width)), 0
