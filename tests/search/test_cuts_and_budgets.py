import numpy as np
import optuna
import pytest
import torch

import widthtune
from widthtune import Profile, Recommendation, WidthtuneError
from widthtune.data.survey import Survey
from widthtune.models.builder import Builder
from widthtune.models.catalogue import find_family
from widthtune.models.cost import count_params
from widthtune.models.variant import Variant
from widthtune.saturation.profile import Layer
from widthtune.search.candidates import Candidates
from widthtune.search.filling import last_that_fits
from widthtune.search.timers import timer_for
from widthtune.settings import Offer

from samples import QUICK, TINY, tiny


def offered(**offer):
    builder = Builder(find_family(TINY), 3)
    candidates = Candidates(
        builder, Offer(**offer), Survey.of_size(224), timer_for(Offer(), torch.device("cpu"))
    )
    return candidates.space(3, 1).variants, candidates.costs


def test_the_search_cuts_by_default_and_shows_the_whole_network_beside_it(colours):
    result = widthtune.recommend(TINY, colours, **QUICK | {"cuts": None})
    assert (result.cut, result.whole.cut, result.to_dict()["cut"]) == ("8", None, "8")
    assert [probe.cut for probe in result.trials[0].probes] == ["8", None]
    assert count_params(result.build_model()) == result.params < result.whole.params
    assert all(text in str(result) for text in ("-- cut after 8 --", "Uncut", "cut='8'"))
    assert Recommendation.load(result.directory) == result
    assert result.train(epochs=1).cut == "8" and result.train(epochs=1, cut="none").cut is None


class Branching(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = tiny(3)

    def forward(self, x):
        return self.body(x if x.sum() > 0 else x * 1)


def test_a_model_that_cannot_be_cut_is_searched_whole_with_the_reason(colours):
    result = widthtune.recommend(Branching, colours, **QUICK | {"cuts": None, "steps": 2})
    assert result.cut is None and "can't be cut after body.8" in " ".join(result.reasons)
    with pytest.raises(WidthtuneError, match=r"can't be cut after body\.8"):
        widthtune.recommend(Branching, colours, **QUICK | {"cuts": "none,body.8"})


@pytest.mark.parametrize("limit", [{"max_macs": 900e3}, {"max_params": 21e3}])
def test_a_width_fills_the_budget_for_each_resolution_and_cut(limit):
    variants, costs = offered(resolutions=[32, 48], **limit)
    shares = {}
    for variant in variants:
        shares.setdefault((variant.resolution, variant.cut), []).append(costs.share(variant))
    assert len(shares) == 4 and all(0.75 < max(row) <= 1 for row in shares.values())


def test_a_resolution_fills_the_budget_if_the_width_is_given():
    variants, costs = offered(widths=[1], max_macs=14e6, cuts="none")
    assert [variant.resolution for variant in variants] == [32, 64, 128, 192]
    assert costs.share(variants[-1]) <= 1 < costs.share(Variant(1.0, 208))


def test_listed_sizes_are_not_added_to():
    variants, _ = offered(widths=[0.5, 1], resolutions=[32, 64], max_macs=1e6, cuts="none")
    assert {(v.width, v.resolution) for v in variants} == {(0.5, 32), (1, 32), (0.5, 64)}


@pytest.mark.parametrize("seed", range(20))
def test_bisection_finds_what_trying_all_finds(seed):
    rng = np.random.default_rng(seed)
    shares = np.sort(rng.uniform(0.01, 3, 30)) * rng.choice([0.3, 1, 200])
    rising = [Variant(n + 1, 32) for n in range(30)]
    possible = rng.random(30) > 0.2

    def share(variant):
        return shares[variant.width - 1] if possible[variant.width - 1] else None

    found = last_that_fits(rising, "width", share, rng.uniform(1, 30))
    assert (found.width if found else 0) == max([0, *1 + np.flatnonzero(possible & (shares <= 1))])


def test_the_report_states_the_budget_and_its_use(colours):
    result = widthtune.recommend(TINY, colours, **QUICK | {"max_params": "20k", "steps": 2})
    assert f"it uses {result.params / 20e3:.0%} of 20 k parameters" in str(result)


def test_the_sampler_leads_a_study_of_ones_own_to_the_right_size():
    def objective(trial):
        width, side = trial.suggest_float("width", 0.1, 2), trial.suggest_int("resolution", 8, 64)
        cut = trial.suggest_categorical("cut", sampler.cuts)
        trial.suggest_float("lr", 0, 1)
        widthtune.record_profile(trial, Profile(tuple(Layer(n, 10, 3) for n in "0369")))
        return 0.5 + 0.2 * (side >= 32) + 0.2 * (width >= 0.5) - 0.3 * (cut != "none")

    sampler = widthtune.SizeSampler(TINY, 3, 32, widths=[0.25, 0.5], resolutions=[16, 32])
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.optimize(objective, n_trials=8)
    assert sampler.advice(study) == Variant(0.5, 32, model=TINY) and study.trials[
        -1
    ].value == pytest.approx(0.9)
    assert len({trial.params["lr"] for trial in study.trials}) == 8
