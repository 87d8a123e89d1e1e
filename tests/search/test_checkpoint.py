import shlex

import pytest
import torch
from typer.testing import CliRunner

import widthtune
from widthtune import Recommendation, WidthtuneError
from widthtune.cli.commands import app
from widthtune.forecast.tuning import shrinking
from widthtune.models.cost import count_params

from samples import TINY, tiny


@pytest.fixture
def trained(colours):
    return widthtune.train(TINY, colours, 1, 32, epochs=15, out="mine")


def test_a_folder_is_all_that_is_needed_and_the_answer_holds(trained):
    result = widthtune.recommend(checkpoint="mine", steps=4, cuts="none")
    assert result.stock.variant == trained.variant and result.params < trained.params / 2
    assert any(t.variant == result.choice.variant and t.steps == 32 for t in result.trials)
    assert "Use your" in str(result) and "Yours" in str(result)
    again = Recommendation.load(result.directory)
    assert count_params(again.build_model()) == result.params
    small = again.train(epochs=8)
    assert small.score >= trained.score - 0.01
    assert count_params(widthtune.load(small.directory).model) == result.params


def test_train_repeats_the_run_that_proved_the_answer(trained):
    sizes = {"widths": [0.5, 1], "resolutions": [32], "cuts": "none", "tolerance": 30}
    result = widthtune.recommend(checkpoint="mine", epochs=14, **sizes)
    small, proof = result.train(), result.trials[-1]
    assert (small.variant, small.recipe, small.score) == (proof.variant, proof.recipe, proof.score)
    assert small.profile.mean == pytest.approx(proof.mean_saturation, abs=0.02)
    spoiled = result.train(epochs=1, lr=1.0)
    assert not small.warnings and "beyond the tolerance" in spoiled.warnings[0]


def test_after_a_sweep_the_answer_is_still_shown_to_hold(trained):
    sizes = {"widths": [0.5, 1], "resolutions": [32], "cuts": "none"}
    result = widthtune.recommend(checkpoint="mine", steps=4, sweep=True, **sizes)
    assert (result.trials[-1].width, result.trials[-1].steps) == (0.5, 32)


def test_a_narrowed_and_cut_model_can_be_narrowed_and_cut_again(trained):
    half = widthtune.train(checkpoint="mine", width=0.5, cut="8", epochs=1)
    quarter = widthtune.train(checkpoint=half, width=0.25, epochs=1)
    whole = widthtune.train(checkpoint="mine", epochs=1)
    assert half.recipe.lr == pytest.approx(2 * whole.recipe.lr)
    assert (quarter.cut, quarter.resolution) == ("8", 32)
    model = widthtune.load(quarter.directory).model
    assert count_params(model) == count_params(widthtune.create_model(TINY, 0.25, 32, 3, cut="8"))
    with pytest.raises(WidthtuneError, match=r"at most 0\.5"):
        widthtune.train(checkpoint=half, width=1)


def test_a_file_of_weights_is_judged_at_the_resolution_that_suits_it(trained, colours):
    torch.save(widthtune.load("mine").model.state_dict(), "weights.pt")
    fed = {"mean": trained.preprocess.mean, "std": trained.preprocess.std}
    sizes = {"resolutions": [16, 32], "cuts": "none", "widths": [0.5, 1], "steps": 2}
    result = widthtune.recommend(TINY, colours, checkpoint="weights.pt", **fed, **sizes)
    assert "Your model scores 100.0%" in result.reasons[0]
    assert result.train(epochs=1).preprocess.mean == trained.preprocess.mean


def test_narrowed_weights_start_ahead_of_new_ones(trained, colours):
    weights = widthtune.load("mine").model
    briefly = {"epochs": 1, "batch_size": 64}
    kept = widthtune.train(weights, colours, 0.5, 32, pretrained=True, **briefly)
    assert kept.score > 0.95 > widthtune.train(tiny(3), colours, 0.5, 32, **briefly).score


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pretrained": True}, "not both"),
        ({"mean": 0.5}, "for a --checkpoint file"),
        ({"model": "resnet18,resnet34"}, "belongs to one model"),
        ({"checkpoint": "gone.pt", "model": TINY, "data": "demo"}, "There is no file"),
    ],
)
def test_refusals(trained, options, message):
    with pytest.raises(WidthtuneError, match=message):
        widthtune.recommend(**{"checkpoint": "mine"} | options)


def test_the_command_that_inspect_ends_with_runs(trained, colours):
    step = widthtune.inspect(TINY, colours, checkpoint="mine").next_step
    words = shlex.split(step.commands[0])[1:]
    short = ["--epochs", "1"] + ["--steps", "1", "--cuts", "none"] * (words[0] == "recommend")
    assert "--checkpoint" in words and CliRunner().invoke(app, words + short).exit_code == 0


def test_a_model_is_not_kept_on_the_forecast_alone(trained, monkeypatch):
    monkeypatch.setattr(shrinking.Shrinking, "_chance", lambda self, variant: 0.02)
    result = widthtune.recommend(checkpoint="mine", steps=4, cuts="none")
    assert [trial.steps for trial in result.trials if trial.width < 1][-1] == 4
