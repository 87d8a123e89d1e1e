"""python recipes/benchmarks/score.py

Scores the advice, its rivals and some rules of thumb against the full runs of sweep.py. Searches
are replayed from recorded short runs, each charged its measured time; one that is missing is
trained and recorded. Writes reports/advice.csv and prints the tables of reports/README.md.
"""

from collections import defaultdict
from functools import partial
from itertools import product
from statistics import fmean

import optuna

from widthtune.forecast.decision import choose, plan
from widthtune.forecast.evidence import Evidence

import rivals
from grids import Grid, as_trial
from machine import REPORTS, write_rows
from sweep import PAIRS

SEEDS = 3
DRAWS = 10  # of a rival's sampler, for each seed
TOLERANCE = 1
SGD_PAIR, UNDER_SGD = "darknet17/fashion", "widthtune, trained with SGD"


def search(grid, space, seed):
    trials, short = [], grid.short if space.use_saturation else grid.any_short
    while upcoming := plan(space, trials):
        trials += [as_trial(short(size, (seed + repeat) % SEEDS)) for size, repeat in upcoming]
    return choose(Evidence(space, trials)), sum(trial.seconds for trial in trials)


def other_answers(grid, budget, seed, seconds):
    space = grid.space(budget)
    answers = {"widthtune without saturation": [search(grid, grid.space(budget, False), seed)]}
    for (name, prune), (time, times) in product(
        (("TPE", False), ("Hyperband", True)), (("the same time", 1), ("twice the time", 2))
    ):
        rival = partial(rivals.optuna_search, grid, space, seed)
        answers[f"{name} in {time}"] = [rival(n, times * seconds, prune) for n in range(DRAWS)]
    return answers | {
        "largest that fits": [rivals.largest(space)],
        "highest resolution, then widest": [rivals.highest_then_widest(space)],
        "band alone": [rivals.band_alone(grid, space, seed)],
    }


def score(grid, budget, answers):
    """Means over `answers`, and the commonest size among them."""
    sizes = grid.space(budget).sizes
    best = max(grid.truth[size] for size in sizes)
    cheapest = min(grid.macs[size] for size in sizes if grid.truth[size] >= best - TOLERANCE)
    chosen, floor = [size for size, _ in answers], best - (0 if budget else TOLERANCE)
    return {
        **max(chosen, key=chosen.count)._asdict(),
        "points_lost": round(fmean(max(0, floor - grid.truth[size]) for size in chosen), 2),
        "macs_over_cheapest": round(fmean(grid.macs[size] / cheapest for size in chosen), 2),
        "share_of_sweep_time": round(fmean(seconds for _, seconds in answers) / grid.seconds, 4),
    }


def rows_for(name):
    grid, sgd = Grid(name), Grid(name, "sgd") if name == SGD_PAIR else None
    # Ours go first, as the others use the short runs that those leave.
    ours = {
        (budget, seed): search(grid, grid.space(budget), seed)
        for budget, seed in product(grid.budgets, range(SEEDS))
    }
    for (budget, seed), (size, seconds) in ours.items():
        case = {"pair": name, "max_macs": budget or "", "seed": seed}
        answers = {"widthtune": [(size, seconds)]} | other_answers(grid, budget, seed, seconds)
        for method, found in answers.items():
            yield case | {"method": method} | score(grid, budget, found)
        if sgd:
            yield case | {"method": UNDER_SGD} | score(sgd, budget, answers["widthtune"])


def table(rows, by):
    """Loss is over all cases; MACs and time are with no budget."""
    groups = defaultdict(list)
    for row in rows:
        groups[row[by]].append(row)
    for name, group in groups.items():
        free = [row for row in group if not row["max_macs"]]
        print(
            f"| {name} | {fmean(row['points_lost'] for row in group):.2f} "
            f"| {fmean(row['macs_over_cheapest'] for row in free):.2f} "
            f"| {fmean(row['share_of_sweep_time'] for row in free):.1%} |"
        )


def main():
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    rows = [row for name in PAIRS for row in rows_for(name)]
    write_rows(REPORTS / "advice.csv", rows)
    for held_out in (False, True):
        print("Held out" if held_out else "Used for tuning")
        part = [row for row in rows if PAIRS[row["pair"]].held_out == held_out]
        table([row for row in part if row["method"] != UNDER_SGD], "method")
    for method in ("widthtune", "widthtune without saturation", UNDER_SGD):
        print(method)
        table([row for row in rows if row["method"] == method], "pair")


if __name__ == "__main__":
    main()
