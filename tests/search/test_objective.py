import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import widthtune
from widthtune import Recommendation, WidthtuneError
from widthtune.models.cost import count_params

from samples import TINY, tiny

SIZES = {"widths": [0.25, 0.5, 1], "resolutions": [16, 32], "steps": 5}


def known(model, shape, steps, seed):
    """Width pays up to a half, and 32 px over 16."""
    for _ in range(steps):
        model(torch.randn(8, *shape))
    return torch.tensor(0.5 + 0.2 * (model[0].out_channels >= 8) + 0.28 * (shape[1] > 16))


def run(objective=known, model=TINY, **options):
    return widthtune.recommend(model, objective=objective, **SIZES | options)


def test_the_known_answer_is_found_with_no_data():
    given = []
    result = run(lambda *args: given.append(args[1:]) or known(*args), seed=7, num_classes=4)
    assert (result.width, result.resolution, given[0][1:]) == (0.5, 32, (5, 7))
    assert {shape for shape, *_ in given} == {(3, 16, 16), (3, 32, 32)}
    assert all(0 < trial.mean_saturation <= 1 for trial in result.trials)
    assert "Your objective did the training" in str(result) and not result.band_applies
    assert Recommendation.load(result.directory) == result
    assert count_params(result.build_model()) == result.params
    result.save_html("report.html")
    assert "<h1>Use" in Path("report.html").read_text()


def test_a_negated_loss_will_do_and_budgets_hold():
    result = run(lambda *args: known(*args) - 3, max_macs=2e5)
    assert result.trials and all(trial.macs <= 2e5 for trial in result.trials)
    assert result.choice.expected == 0


def test_the_profile_is_of_the_last_steps():
    def ends_blind(model, shape, steps, seed):
        for step in range(steps):
            level = torch.randn(8, 1, 1, 1).expand(8, *shape)
            model(torch.randn(8, *shape) if step < 10 else level)
        return 0.5

    assert run(ends_blind, steps=20, widths=[1]).trials[0].layers[0].dimension <= 4


@pytest.mark.parametrize("elsewhere", [False, True])
def test_an_exception_comes_through_whole_and_loses_no_trial(elsewhere):
    def broken(model, shape, steps, seed):
        return {}["oops"] if model[0].out_channels > 4 else known(model, shape, steps, seed)

    with ThreadPoolExecutor(1) as pool, pytest.raises(KeyError) as raised:
        run(broken, out="here", executor=pool if elsewhere else None)
    told = "".join(traceback.format_exception(raised.value))
    assert "in broken" in told and "To resume, pass out=" in told
    new = []
    result = run(out="here", on_trial=new.append)
    assert len(result.trials) == len(new) + 2
    with pytest.raises(WidthtuneError, match="another objective"):
        run(broken, out="here")


def test_the_same_function_on_other_data_is_another_search():
    results = [run(lambda *_, score=score: score) for score in (0.5, 0.9)]
    assert [result.trials[0].score for result in results] == [0.5, 0.9]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": lambda *_: 71.5}, "divide a percentage"),
        ({"objective": lambda *_: None}, "Return one number"),
        ({"data": "demo", "verify": True}, "Leave out data, verify"),
        ({"pretrained": True}, "only the objective has"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(WidthtuneError, match=message):
        run(**options)


def test_a_model_that_gives_maps_is_pointed_here(colours):
    with pytest.raises(WidthtuneError, match="objective=f"):
        widthtune.recommend(tiny()[:3], colours)
