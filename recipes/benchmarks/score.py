"""python recipes/benchmarks/score.py

Scores the advice, its rivals and some rules of thumb against the full runs of sweep.py. Each pair
is judged with the constants that fit.py found without it. Searches are replayed from recorded short
runs, each charged its measured time; one that is missing is trained and recorded. Writes
reports/advice.csv and prints the figures of reports/README.md.
"""

from collections import defaultdict
from functools import partial
from itertools import product
from statistics import fmean, geometric_mean

import optuna

from widthtune.forecast.confidence import assess
from widthtune.forecast.decision import choose, contenders
from widthtune.forecast.model import Forecast

import rivals
from fit import family, fitted
from grids import Grid
from machine import REPORTS, write_rows
from pairs import PAIRS

SEEDS = 3
DRAWS = 3  # of a rival's sampler, for each seed
TOLERANCE = 1
OURS, UNCUT = "widthtune", "widthtune --cuts none"
SGD_PAIR, UNDER_SGD = "darknet17/fashion", "widthtune, trained with SGD"


def search(grid, space, seed, constants):
    trials = grid.search(space, seed, constants)
    return Forecast(space, trials, constants), sum(trial.seconds for trial in trials)


def other_answers(grid, budget, seed, constants, seconds):
    space, answers = grid.space(budget), {}
    for name, other in (
        (UNCUT, grid.space(budget, whole=True)),
        ("widthtune without saturation", grid.space(budget, use_saturation=False)),
    ):
        if other.variants:
            forecast, taken = search(grid, other, seed, constants)
            answers[name] = [(choose(forecast), taken)]
    for (name, prune), (time, times) in product(
        (("TPE", False), ("Hyperband", True)), (("the same time", 1), ("twice the time", 2))
    ):
        rival = partial(rivals.optuna_search, grid, space, seed)
        answers[f"{name} in {time}"] = [rival(n, times * seconds, prune) for n in range(DRAWS)]
    return answers | {
        "largest that fits": [rivals.largest(space)],
        "highest resolution, then widest": [rivals.highest_then_widest(space)],
        "always drop the last stage": [rivals.drop_the_last_stage(space)],
    }


def score(grid, budget, answers):
    """Means over `answers`, and the commonest cell among them."""
    cells, chosen = grid.space(budget).variants, [cell for cell, _ in answers]
    best = max(grid.truth[cell] for cell in cells)
    whole = max((grid.truth[cell] for cell in cells if not cell.cut), default=None)
    cheapest = min(grid.macs[cell] for cell in cells if grid.truth[cell] >= best - TOLERANCE)
    floor, reached = best - (0 if budget else TOLERANCE), fmean(map(grid.truth.get, chosen))
    return {
        **{k: v for k, v in max(chosen, key=chosen.count).axes().items() if k != "model"},
        "points_lost": round(fmean(max(0, floor - grid.truth[cell]) for cell in chosen), 2),
        "points_over_best_whole": whole and round(reached - whole, 2),
        "params": round(fmean(map(grid.params.get, chosen))),
        "macs": round(fmean(map(grid.macs.get, chosen))),
        "macs_over_cheapest": round(fmean(grid.macs[cell] / cheapest for cell in chosen), 2),
        "share_of_sweep_time": round(fmean(s for _, s in answers) / grid.seconds, 4),
        "confidence": "",
        "intervals": "",
        "intervals_that_hold": "",
    }


def certainty(grid, forecast):
    """Every other cell at the resolutions that were run, against the choice."""
    choice = choose(forecast)
    gaps = {c: forecast.difference(c, choice) for c in contenders(forecast) if c != choice}
    held = sum(g.low <= grid.truth[c] - grid.truth[choice] <= g.high for c, g in gaps.items())
    confidence = assess(forecast, True).confidence
    return {"confidence": confidence, "intervals": len(gaps), "intervals_that_hold": held}


def rows_for(grid, constants, with_rivals=True):
    sgd = Grid(grid.name, "sgd") if grid.name == SGD_PAIR and with_rivals else None
    for budget, seed in product(grid.budgets, range(SEEDS)):
        limits = {"max_macs": budget.macs or "", "max_params": budget.params or ""}
        case = {"pair": grid.name, **limits, "seed": seed}
        forecast, seconds = search(grid, grid.space(budget), seed, constants)
        ours = [(choose(forecast), seconds)]
        yield case | {"method": OURS} | score(grid, budget, ours) | certainty(grid, forecast)
        others = other_answers(grid, budget, seed, constants, seconds) if with_rivals else {}
        for method, found in others.items():
            yield case | {"method": method} | score(grid, budget, found)
        if sgd:
            yield case | {"method": UNDER_SGD} | score(sgd, budget, ours)


def column(rows, name):
    return [row[name] for row in rows if row[name] not in ("", None)]


def unlimited(rows):
    return [row for row in rows if not (row["max_macs"] or row["max_params"])]


def table(rows, by):
    """Mean and worst loss over all cases; then MACs and time with no budget."""
    groups = defaultdict(list)
    for row in rows:
        groups[row[by]].append(row)
    for name, group in groups.items():
        lost, free = column(group, "points_lost"), unlimited(group)
        print(
            f"| {name} | {fmean(lost):.2f} | {max(lost):.1f} "
            f"| {fmean(column(free, 'macs_over_cheapest')):.2f} "
            f"| {fmean(column(free, 'share_of_sweep_time')):.1%} |"
        )


def summary(rows):
    ours = [row for row in rows if row["method"] == OURS]
    table(ours, "pair")
    table(rows, "method")
    held = sum(column(ours, "intervals_that_hold")) / sum(column(ours, "intervals"))
    print(f"Intervals that hold: {held:.1%}")
    for level in ("high", "medium", "low"):
        lost = [row["points_lost"] for row in ours if row["confidence"] == level]
        print(f"{level}: {len(lost)} answers, the worst losing {max(lost, default=0)}")
    cut, uncut = (
        [r for r in rows if r["method"] == m and PAIRS[r["pair"]].cuts] for m in (OURS, UNCUT)
    )
    groups = {"no budget": unlimited(cut)}
    groups |= {limit: [row for row in cut if row[limit]] for limit in ("max_params", "max_macs")}
    for name, group in groups.items():
        points = column(group, "points_over_best_whole")
        print(f"Over the best whole network, {name}: {fmean(points):.2f}, least {min(points)}")
    for cost in ("params", "macs") if uncut else ():
        means = [geometric_mean(column(unlimited(group), cost)) for group in (cut, uncut)]
        print(f"{cost} over those of {UNCUT}: {means[0] / means[1]:.2f}")


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    rows = [row for name in PAIRS for row in rows_for(Grid(name), fitted(family(name)))]
    write_rows(REPORTS / "advice.csv", rows)
    summary(rows)
