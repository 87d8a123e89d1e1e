"""The search on made-up worlds whose right answer is known."""

import numpy as np
import pytest

from widthtune.forecast.decision import choose, plan
from widthtune.forecast.evidence import Evidence
from widthtune.forecast.reasons import explain
from widthtune.forecast.space import Size, Space
from widthtune.models.receptive_field import ReceptiveField
from widthtune.saturation.profile import Layer, Profile
from widthtune.training.recipe import Recipe
from widthtune.training.trial import Run, Trial

SIZES = [Size(width, side) for width in (0.125, 0.25, 0.5, 1, 2) for side in (32, 64, 128, 224)]
FIELDS = {f"c{n}": ReceptiveField(15 * n, 40 * n) for n in range(10)}


def macs(size):
    return round(36e3 * (size.width * size.resolution) ** 2)


def search(
    accuracy,
    saturation=lambda size: 0.125 / size.width,
    tail=lambda size: 1,
    budget=None,
    fail=None,
    **options,
):
    sizes = tuple(size for size in SIZES if not budget or macs(size) <= budget)
    options = {"fields": FIELDS, "budgeted": bool(budget)} | options
    space, trials = Space(sizes, macs, 10, 160, **options), []
    while upcoming := plan(space, trials):
        assert len(trials) < len(SIZES)
        for size, repeat in upcoming:
            run = Run(*size, Recipe(300, 0.01), repeat)
            shares = [min(0.9, saturation(size)) * (tail(size) if n > 6 else 1) for n in range(10)]
            profile = Profile(
                tuple(Layer(f"c{n}", 1000, round(1000 * s) or 1) for n, s in enumerate(shares))
            )
            score = accuracy(size)
            failure = fail and fail(size)
            trials.append(
                Trial(run, run.recipe, 1, failure=failure)
                if failure
                else Trial(run, run.recipe, 1, score, score, 0.007, profile)
            )
    evidence = Evidence(space, trials)
    return choose(evidence), trials, explain(evidence, True, [])


def rising(size):
    return {32: 0.5, 64: 0.57, 128: 0.62, 224: 0.62}[size.resolution] + 0.04 * np.log2(
        4 * min(size.width, 0.6)
    )


def test_resolution_first_then_the_band():
    choice, trials, explanation = search(rising)
    assert choice == (0.5, 128) and len(trials) <= 4
    assert [trial.width for trial in trials[:-1]] == [0.25] * (len(trials) - 1)
    assert "25%, inside the 20-30% band" in " ".join(explanation.reasons)
    assert explanation.confidence == "high"


def test_a_difference_within_noise_is_no_reason():
    fields = {name: ReceptiveField(1, 1) for name in FIELDS}
    choice = search(lambda size: 0.6 + 0.003 * np.log2(size.resolution), fields=fields)[0]
    assert choice.resolution == 32


def test_a_tie_between_weak_runs_does_not_send_a_transformer_to_the_smallest_size():
    choice = search(lambda size: 0.35 + 0.02 * np.log2(min(size.width, 0.5)), fields={})[0]
    assert choice.width >= 0.5 and choice.resolution == 128


def test_a_deep_tail_outweighs_flat_accuracy_and_a_shallow_one_does_not():
    def starved_below(side, ratio):
        fields = {name: ReceptiveField(1, field.largest) for name, field in FIELDS.items()}
        return search(
            lambda size: 0.6,
            tail=lambda size: ratio if size.resolution < side else 1,
            fields=fields,
        )

    choice, _, explanation = starved_below(128, 0.15)
    assert choice.resolution == 128 and "sees the whole 64 px image" in " ".join(
        explanation.reasons
    )
    assert starved_below(128, 0.47)[0].resolution == 32


def test_an_easy_task_gets_a_small_model_whatever_the_band_says():
    assert search(lambda size: 0.995)[0] == (0.125, 32)


def test_without_the_band_width_follows_accuracy():
    def accuracy(size):
        return 0.7 + 0.06 * np.log2(min(size.width, 1))

    assert search(accuracy, fields={})[0].width == 1


def test_a_wider_tolerance_never_costs_more():
    costs = [macs(search(rising, tolerance=points)[0]) for points in (0, 1, 3, 10, 50)]
    assert costs == sorted(costs, reverse=True) and costs[0] > costs[-1]


def test_within_a_budget_resolution_beats_width_of_equal_cost():
    assert search(rising, lambda size: 0.2 / size.width**0.55, budget=40e6)[0] == (0.25, 128)


def test_weak_evidence_is_said():
    _, _, explanation = search(
        lambda size: rising(size) + 0.03 * np.log2(size.width), lambda size: 0.8 / size.width**0.3
    )
    assert "No run reached the band" in " ".join(explanation.warnings)
    _, _, explanation = search(lambda size: 0.1 * np.log2(size.resolution))
    assert "highest resolution on offer" in " ".join(explanation.warnings)


def test_the_search_goes_on_past_failures():
    choice, _, explanation = search(
        rising, fail=lambda size: macs(size) > 100e6 and "out of memory"
    )
    assert choice == (0.25, 128) and "failed (out of memory)" in " ".join(explanation.warnings)
    assert search(rising, fail=lambda size: "diverged")[2].confidence == "low"


@pytest.mark.parametrize("seed", range(150))
def test_any_world_ends_on_a_trained_size_with_no_run_repeated(seed):
    rng = np.random.default_rng(seed)
    draws = {size: rng.random(4) for size in SIZES}
    choice, trials, explanation = search(
        lambda size: 0.3 + draws[size][0] * [0.05, 0.6][seed % 2],
        lambda size: 0.05 + draws[size][1],
        lambda size: draws[size][2],
        budget=rng.choice([None, 1e6, 3e7]),
        fail=lambda size: (
            draws[size][3] < 0.1 * (seed % 3) and ["diverged", "out of memory"][seed % 5 > 2]
        ),
        fields=FIELDS if seed % 4 else {},
    )
    assert len({trial.run for trial in trials}) == len(trials)
    scored = {(trial.width, trial.resolution) for trial in trials if not trial.failure}
    assert choice in scored or (not scored and explanation.confidence == "low")


def test_no_size_is_expected_to_end_below_its_short_run():
    trials = search(lambda size: 0.5 if size.resolution < 128 else 0.999)[1]
    evidence = Evidence(Space(tuple(SIZES), macs, 10, 160, FIELDS), trials)
    assert evidence.loss(Size(0.25, 64)) == pytest.approx(50, abs=1)


def test_detail_beyond_a_plateau_is_found():
    fields = {name: ReceptiveField(1, 1) for name in FIELDS}
    choice = search(lambda size: 0.9 if size.resolution >= 128 else 0.5, fields=fields)[0]
    assert choice.resolution == 128
