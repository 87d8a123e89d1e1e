"""The search on made-up worlds whose right answer is known."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from widthtune.forecast import model, plan
from widthtune.forecast.confidence import assess
from widthtune.forecast.decision import best_whole, choose
from widthtune.forecast.evidence import standard_error
from widthtune.forecast.model import Forecast
from widthtune.forecast.plan import next_runs
from widthtune.forecast.reasons import explain
from widthtune.forecast.space import Space
from widthtune.models.receptive_field import ReceptiveField
from widthtune.models.variant import Variant
from widthtune.saturation.profile import Layer, Profile
from widthtune.training.probes import Probe
from widthtune.training.recipe import Recipe
from widthtune.training.trial import Run, Trial

FIELDS = {f"c{n}": ReceptiveField(15 * n, 40 * n) for n in range(10)}
POINTS = {name: ReceptiveField(1, 1) for name in FIELDS}
CUTS = {"late": frozenset([*FIELDS][:7]), "early": frozenset([*FIELDS][:4])}
GRID = (0.125, 0.25, 0.5, 1, 2), (32, 64, 128, 224)


def macs(size):
    depth = len(CUTS.get(size.cut, FIELDS)) / len(FIELDS)
    return round(36e3 * depth * (size.width * size.resolution) ** 2)


class Search:
    """`accuracy` and the others give what a short run of a size shows."""

    def __init__(
        self,
        accuracy,
        saturation=lambda size: 0.125 / size.width,
        tail=lambda size: 1,
        budget=None,
        fail=lambda size: None,
        retry=lambda size: False,
        error=0.007,
        grid=GRID,
        **options,
    ):
        options = {"classes": 10, "side": 160, "fields": FIELDS, "budgeted": bool(budget)} | options
        every = product(*grid, (None, *options.get("cuts", ())))
        sizes = (Variant(width, side, cut=cut) for width, side, cut in every)
        space = Space(tuple(s for s in sizes if not budget or macs(s) <= budget), macs, **options)
        self.trials = []
        while upcoming := next_runs(Forecast(space, self.trials)):
            assert len(self.trials) < 20
            for size, steps, _ in upcoming:
                run = Run(**size.axes(), recipe=Recipe(steps, 0.01), seed=0)
                shares = [
                    min(0.9, saturation(run)) * (tail(run) if n > 6 else 1) for n in range(10)
                ]
                layers = [Layer(f"c{n}", 1000, round(1000 * s) or 1) for n, s in enumerate(shares)]
                profile = Profile(tuple(layers[: len(CUTS.get(size.cut, FIELDS))]))
                before = space.cuts_before(size.cut)
                probes = [Probe(cut, accuracy(replace(run, cut=cut))) for cut in before]
                probes += [Probe(None, accuracy(run))] * bool(before)
                recipe, score = Recipe(steps, 0.0025) if retry(size) else run.recipe, accuracy(run)
                self.trials.append(
                    Trial(run, run.recipe, 1, failure=fail(size))
                    if fail(size)
                    else Trial(run, recipe, 1, score, score, error, profile, probes=tuple(probes))
                )
        self.forecast = Forecast(space, self.trials)
        self.choice, assessment = choose(self.forecast), assess(self.forecast, True)
        self.reasons, self.warnings = (
            " ".join(explain(self.forecast)),
            " ".join(assessment.warnings),
        )
        self.confidence = assessment.confidence


def rising(size):
    return {32: 0.5, 64: 0.57, 128: 0.62, 224: 0.62}[size.resolution] + 0.04 * np.log2(
        4 * min(size.width, 0.6)
    )


def test_resolution_first_then_the_band():
    found = Search(rising)
    assert found.choice == Variant(0.5, 128) and len(found.trials) <= 4
    assert {trial.width for trial in found.trials} == {0.25}
    assert "layers should use 30% of their width" in found.reasons and found.confidence != "low"


def test_a_difference_within_noise_is_no_reason():
    found = Search(lambda size: 0.6 + 0.003 * np.log2(size.resolution), fields=POINTS)
    assert found.choice.resolution == 32


def test_a_tie_between_weak_runs_does_not_send_a_transformer_to_the_smallest_size():
    choice = Search(lambda size: 0.35 + 0.02 * np.log2(min(size.width, 0.5)), fields={}).choice
    assert choice.width >= 0.5 and choice.resolution == 128


def test_a_deep_tail_outweighs_flat_accuracy_and_a_shallow_one_does_not():
    def idle_below(side, ratio):
        fields = {name: ReceptiveField(1, field.largest) for name, field in FIELDS.items()}
        return Search(
            lambda size: 0.6,
            tail=lambda size: ratio if size.resolution < side else 1,
            fields=fields,
        )

    found = idle_below(128, 0.15)
    assert found.choice.resolution == 128 and "sees the whole 64 px image" in found.reasons
    assert idle_below(128, 0.47).choice.resolution == 32


def test_an_easy_task_gets_a_small_model_whatever_the_band_says():
    assert Search(lambda size: 0.997, error=0.002).choice == Variant(0.125, 32)


def test_without_the_band_width_follows_accuracy():
    assert (
        Search(lambda size: 0.7 + 0.06 * np.log2(min(size.width, 1)), fields={}).choice.width == 1
    )


def test_a_wider_tolerance_never_costs_more():
    costs = [macs(Search(rising, tolerance=points).choice) for points in (0, 1, 3, 10, 50)]
    assert costs == sorted(costs, reverse=True) and costs[0] > costs[-1]


def test_within_a_budget_resolution_beats_width_of_equal_cost():
    found = Search(rising, lambda size: 0.2 / size.width**0.55, budget=40e6)
    assert found.choice == Variant(0.25, 128)


def test_the_edge_of_the_range_is_said():
    found = Search(lambda size: 0.1 * np.log2(size.resolution))
    assert "No higher resolution was considered" in found.warnings and found.confidence != "high"


@pytest.fixture
def no_run_skipped(monkeypatch):
    monkeypatch.setattr(plan, "worth", lambda forecast: 1)


def test_the_choice_is_run_only_if_that_may_change_it():
    clear = Search(rising)
    assert clear.choice not in clear.forecast.evidence.trained and "no short run" in clear.reasons
    # Somewhere between these tolerances a narrower one will do, and near there it is in doubt.
    others = [Search(rising, tolerance=points) for points in (1, 1.5, 2, 2.5, 3, 4)]
    assert others[-1].choice.width < clear.choice.width
    assert any(trial.width == 0.5 for found in others for trial in found.trials)


def test_a_choice_far_narrower_than_any_run_is_run():
    found = Search(lambda size: 0.997, error=0.002, grid=([1 / 16, 0.25, 1], [32]))
    assert [trial.width for trial in found.trials] == [0.25, 1 / 16]


def test_after_trouble_in_a_run_the_choice_is_always_run():
    found = Search(rising, fail=lambda size: size == Variant(0.25, 64) and "diverged")
    assert found.choice in found.forecast.evidence.trained


def test_a_surprise_moves_the_forecast_as_the_run_itself_would(monkeypatch):
    monkeypatch.setattr(model, "TAIL_WEIGHT", 1e9)  # normal effects, so that the update is linear
    found, wide = Search(rising, grid=([0.25], [128])), Variant(0.5, 128)
    (first,), narrow = found.trials, found.choice
    space = replace(found.forecast.space, variants=(narrow, wide), fields={})
    constants = replace(found.forecast.constants, interval=1.645)

    def gap(forecast):
        return np.log((forecast.errors[wide] + 0.02) / (forecast.errors[narrow] + 0.02))

    def after(score):
        second = replace(first, run=replace(first.run, width=0.5), score=score)
        return gap(Forecast(space, [first, second], constants))

    before = Forecast(space, [first], constants)
    # A log error of one standard deviation more, from the spreads of the two runs' difference.
    noise = (standard_error(first) / (1.02 - first.score)) ** 2
    growth = 7**constants.gain_growth
    effect = (0.4 * constants.width_gain) ** 2 + constants.step_spread**2
    spread = np.sqrt(effect / growth**2 + 2 * noise + 2 * (0.03 / growth) ** 2)
    usual, worse = (1.02 - (1.02 - first.score) * np.exp(z * spread) for z in (-0.5, 0.5))
    moved = gap(before.surprised(wide, 1)) - gap(before)
    assert moved == pytest.approx(after(worse) - after(usual), rel=0.1)


def test_the_search_goes_on_past_failures(no_run_skipped):
    found = Search(rising, fail=lambda size: macs(size) > 100e6 and "out of memory")
    assert found.choice == Variant(0.25, 128) and "ran out of memory" in found.warnings
    found = Search(rising, fail=lambda size: "diverged")
    assert found.confidence == "low" and "labels" not in found.warnings


def test_a_retried_run_is_not_compared_with_the_rest(no_run_skipped):
    def search(boost):
        return Search(
            lambda size: rising(size) + boost * (size.width == 0.5),
            retry=lambda size: size.width == 0.5,
        )

    assert search(0.2).forecast.errors == search(-0.2).forecast.errors
    assert "needed a lower rate, so it is not compared" in search(0).warnings


def test_runs_that_were_all_retried_are_not_held_to_the_band():
    found = Search(rising, retry=lambda size: True)
    assert found.forecast.errors and not found.forecast.evidence.band_applies


@pytest.mark.parametrize(
    "options",
    [
        {"grid": ([0.5], [128])},
        {"steps": 20},
        {"accuracy": lambda size: 0.6, "budget": 1e9},
    ],
    ids=["one trial", "20 steps", "all within noise"],
)
def test_confidence_is_not_high_without_evidence(options):
    assert Search(**{"accuracy": rising} | options).confidence != "high"


def test_confidence_is_high_where_the_intervals_leave_no_rival():
    assert Search(rising, budget=150e6, grid=(GRID[0], [32, 64, 128])).confidence == "high"


def test_little_data_is_blamed_only_if_nothing_could_be_told_apart():
    assert "too little data" in Search(lambda size: 0.6, error=0.03).warnings
    clear = Search(lambda size: 0.8 if size.resolution > 64 else 0.6, error=0.03)
    assert "too little data" not in clear.warnings


def test_intervals_widen_with_fewer_images_and_hold_their_expectation():
    def width(error):
        gap = Search(rising, error=error).forecast.difference(Variant(0.25, 64), Variant(0.25, 128))
        assert gap.low < gap.expected < gap.high
        return gap.high - gap.low

    assert width(0.003) < width(0.03)


@pytest.mark.parametrize("more", [{"classes": 100}, {"training": 8}])
def test_more_classes_or_training_make_width_worth_more(more):
    def gain(**options):
        forecast = Search(rising, grid=([0.25, 0.5], [128]), **options).forecast
        return forecast.prior.width(0.25, None) - forecast.prior.width(0.5, None)

    assert gain(**more) > gain()


def test_runs_that_learn_too_little_are_made_longer_unless_the_user_set_them():
    def slow(run):
        return rising(run) * (0.4 if run.recipe.steps <= 300 else 1)

    found = Search(slow)
    assert [trial.steps for trial in found.trials[:3]] == [300, 300, 900]
    assert {run.steps for run in found.forecast.evidence.runs} == {900}
    assert "learned too little" in found.reasons
    assert {trial.steps for trial in Search(slow, steps=300).trials} == {300}


def test_idle_layers_are_cut_off_but_useful_ones_are_not():
    def search(losses, ratio):
        return Search(
            lambda size: rising(size) - losses.get(size.cut, 0), tail=lambda size: ratio, cuts=CUTS
        )

    found = search({"early": 0.15}, 0.4)
    assert found.choice.cut == "late" and best_whole(found.forecast).cut is None
    assert "The network ends after late" in found.reasons
    assert "after early, should lose" in found.reasons
    assert not any(trial.cut == "early" for trial in found.trials)  # its probe was enough
    assert search({"late": 0.1, "early": 0.2}, 1).choice.cut is None


@pytest.mark.parametrize("seed", range(100))
def test_any_world_ends_near_a_trained_size_with_no_run_repeated(seed):
    rng = np.random.default_rng(seed)
    draws = {cell: rng.random(4) for cell in product(*GRID, (None, *CUTS))}

    def draw(size, n):
        return draws[size.width, size.resolution, size.cut][n]

    found = Search(
        lambda size: 0.3 + draw(size, 0) * [0.05, 0.6][seed % 2],
        lambda size: 0.05 + draw(size, 1),
        lambda size: draw(size, 2),
        budget=rng.choice([None, 1e6, 3e7]),
        fail=lambda size: (
            draw(size, 3) < 0.1 * (seed % 3) and ["diverged", "out of memory"][seed % 5 > 2]
        ),
        retry=lambda size: draw(size, 3) > 0.9,
        fields=FIELDS if seed % 4 else {},
        cuts=CUTS if seed % 7 > 2 else {},
    )
    assert len({trial.run for trial in found.trials}) == len(found.trials)
    scored = {trial.variant for trial in found.trials if not trial.failure}
    near = (v.side == found.choice.side or v == found.choice for v in scored)
    assert any(near) or (not scored and found.confidence == "low")
    assert not scored or found.choice.width <= 2 * max(v.width for v in scored)


def test_no_size_is_expected_to_end_below_its_short_run():
    forecast = Search(lambda size: 0.5 if size.resolution < 128 else 0.999, error=0.002).forecast
    assert forecast.errors[Variant(0.25, 64)] == pytest.approx(0.5, abs=0.02)


def test_detail_beyond_a_plateau_is_found():
    found = Search(lambda size: 0.9 if size.resolution >= 128 else 0.5, fields=POINTS)
    assert found.choice.resolution == 128
