"""The fine-tuning search, in made-up worlds whose answers are known."""

from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest

from widthtune.forecast.evidence import ERROR_FLOOR
from widthtune.forecast.space import Space
from widthtune.forecast.tuning import model
from widthtune.forecast.tuning.constants import FITTED
from widthtune.models.variant import Variant
from widthtune.search.sampler import outlook_for
from widthtune.training.recipe import Recipe
from widthtune.training.trial import OUT_OF_MEMORY, Run, Trial

SIDES = 64, 96, 128, 192


def macs(variant):
    return round({"a": 20e6, "b": 60e6}[variant.model] * (variant.width * variant.side / 128) ** 2)


def spaces(budget=None, names="ab", widths=(1.0,), **more):
    def space(name):
        every = [Variant(width, side, model=name) for width, side in product(widths, SIDES)]
        inside = tuple(v for v in every if macs(v) <= (budget or 1e12))
        options = {"budgeted": bool(budget), "pretrained": True, "usual_steps": 50, "lr": 1e-3}
        options |= {"beyond": tuple(v for v in every if v not in inside), **more}
        return Space(inside, macs, 10, 224, params=lambda v: 1e6 * v.width**2, **options)

    return {name: space(name) for name in names}


def search(offered, error):
    """`error(variant, steps, lr)` is a run's error rate, or the name of its failure."""
    trials = []
    while upcoming := (outlook := outlook_for(offered, [*trials])).upcoming():
        assert len(trials) < 40
        for variant, steps, lr in upcoming:
            recipe = Recipe(steps, offered[variant.model].rate(variant, lr or 1e-3))
            run, wrong = (
                Run(**variant.axes(), recipe=recipe, seed=0),
                error(variant, steps, recipe.lr),
            )
            trial = Trial(run, recipe, 1, failure=wrong)
            trials.append(
                trial
                if isinstance(wrong, str)
                else Trial(run, recipe, 1, 1 - wrong, 1 - wrong, 0.005)
            )
    return outlook


def usual(variant, steps, lr=None, gap=1.0):
    return 0.12 * (128 / variant.side) ** 0.5 * (1 + gap * (400 - steps) / (400 + 8 * steps))


def test_the_highest_resolution_that_fits_wins_and_the_front_goes_beyond():
    race = search(spaces(50e6), usual)
    assert race.choice() == Variant(1, 192, model="a") and race.choice() in race.trained
    assert all(macs(trial.variant) <= 50e6 for trial in race.trials)
    for cheap, dear in pairwise(race.front()):
        assert macs(cheap) < macs(dear) and race.errors[cheap] > race.errors[dear]


def test_fine_tuning_overrules_frozen_features():
    def error(variant, steps, lr):
        return (
            usual(variant, steps, gap=0.6)
            if variant.model == "a"
            else 0.7 * usual(variant, steps, gap=1.6)
        )

    assert error(Variant(1, 128, model="a"), 0, 0) < error(Variant(1, 128, model="b"), 0, 0)
    assert search(spaces(1e9), error).choice().model == "b"


def test_with_no_budget_a_plateau_is_left_at_its_cheap_end():
    race = search(spaces(), lambda variant, steps, lr: 0.01 * (1 + (variant.side < 96) * 9))
    assert race.choice().model == "a" and 96 <= race.choice().side < 192


def test_near_a_perfect_score_a_budget_still_buys_the_better():
    race = search(spaces(50e6, "a"), lambda variant, *_: 0.001 if variant.side > 96 else 0.015)
    assert race.choice().side > 96


def test_a_rate_that_spoils_the_weights_is_lowered_for_full_training_too():
    def error(variant, steps, lr):
        return 0.6 if steps and lr > 5e-4 else usual(variant, steps)

    assert search(spaces(50e6, "a"), error).lr("a") == 2.5e-4
    assert search(spaces(50e6, "a"), usual).lr("a") is None


def test_what_runs_out_of_memory_bars_only_that_models_larger_sizes():
    def error(variant, steps, lr):
        return (
            OUT_OF_MEMORY
            if steps and variant.model == "a" and variant.side > 96
            else usual(variant, steps)
        )

    race = search(spaces(1e9), error)
    assert race.choice() == Variant(1, 192, model="b")


@pytest.mark.parametrize("outcome", ["diverged", 0.9])
def test_a_search_that_learns_nothing_ends_and_says_so(outcome):
    assert search(spaces(), lambda *_: outcome).assess(True, 1).confidence == "low"


@pytest.mark.parametrize("seed", range(15))
def test_the_answer_from_a_checkpoint_always_held_at_full_length(seed):
    rng, own = np.random.default_rng(seed), Variant(1.0, 192, model="a")
    offered = spaces(None, "a", (1.0, 0.5, 0.25), originals=(own,))
    lost = {v: rng.exponential(0.03) * (v != own) for v in offered["a"].variants}
    race = search(offered, lambda v, steps, lr: (0.05 + lost[v]) * (1 + (v != own) * (steps < 400)))
    assert lost[race.choice()] <= 0.01
    assert race.choice() == own or race.evidence.longest(race.choice()) == 400


def test_the_forecast_is_the_conditional_of_its_joint_normal():
    """By the precision matrix, which is another way to the same answer."""
    offered, constants = spaces(), replace(FITTED, noise_share=0)
    seen = [
        model.Seen(Variant(1, 64, model="a"), 0, 0.7, 0),
        model.Seen(Variant(1, 96, model="b"), 50, 0.8, 0),
    ]
    asked = Variant(1, 128, model="a")
    points = model.Points.of(offered, [asked, *(s.variant for s in seen)], [400, 0, 50])
    precision, mean = (
        np.linalg.inv(model.covariance(points, points, constants)),
        points.mean(constants),
    )
    apart = np.log(np.array([0.3, 0.2]) + ERROR_FLOOR) - mean[1:]
    expected = np.exp(mean[0] - precision[0, 1:] @ apart / precision[0, 0]) - ERROR_FLOOR
    assert model.Model(offered, [asked], seen, constants).errors[asked] == pytest.approx(
        expected, 1e-3
    )
