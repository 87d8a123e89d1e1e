import errno
import json
import logging
import os
import random
from pathlib import Path

import numpy as np
import optuna
import pytest
import torch
from torch import nn

import widthtune
from widthtune import Recommendation, WidthtuneError
from widthtune.models.cost import count_macs, count_params
from widthtune.search import workers

from samples import QUICK, TINY, tiny, write_classes


def run(data, model=TINY, **options):
    return widthtune.recommend(model, data, **QUICK | options)


def figures(result):
    return result.width, result.resolution, [(t.run, t.accuracy, t.profile) for t in result.trials]


@pytest.fixture
def trained(monkeypatch):
    runs, run_trial = [], workers.run_trial
    monkeypatch.setattr(
        workers, "run_trial", lambda *args: runs.append(args[2]) or run_trial(*args)
    )
    return runs


def test_the_result(colours, capfd):
    seen = []
    result = run(colours, on_trial=seen.append)
    assert capfd.readouterr() == ("", "")
    assert (result.width, result.resolution, result.predicted) == (0.5, 16, False)
    assert count_params(result.build_model()) == result.params
    assert tuple(seen) == result.trials
    record = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert {"format", "width", "resolution", "params", "macs", "mean_saturation", "reasons"} <= set(
        record
    )
    assert {
        "width",
        "resolution",
        "steps",
        "accuracy",
        "mean_saturation",
        "layers",
        "tails",
    } <= set(record["trials"][0])
    assert Recommendation.load(result.directory) == result


def test_the_seed_decides(colours):
    first, again, other = (
        run(colours, seed=seed, out=f"run{n}") for n, seed in enumerate((1, 1, 2))
    )
    assert figures(first) == figures(again)
    assert first.trials[0].profile != other.trials[0].profile


def test_the_callers_state_is_left_alone(colours):
    def state():
        cudnn, loggers = torch.backends.cudnn, (logging.getLogger(), logging.getLogger("optuna"))
        seeds = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return seeds, torch.get_num_threads(), cudnn.deterministic, [log.level for log in loggers]

    model = tiny()
    optuna.logging.get_verbosity()
    before, weights = state(), [tensor.clone() for tensor in model.state_dict().values()]
    run(colours, model)
    assert state() == before and all(
        map(torch.equal, weights, model.state_dict().values(), strict=True)
    )


@pytest.mark.parametrize(("limit", "amount"), [("params", 9000), ("macs", 150_000)])
def test_budgets_hold_for_every_trial(colours, limit, amount):
    result = run(colours, widths=None, **{f"max_{limit}": amount})
    for trial in result.trials:
        model = widthtune.create_model(TINY, trial.width, trial.resolution, 3)
        macs = count_macs(model, torch.zeros(1, 3, trial.resolution, trial.resolution))
        assert {"params": count_params(model), "macs": macs}[limit] <= amount
    assert getattr(result, limit) <= amount


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_params": "1k"}, r"smallest, width 0.5 at 16 px, has 4.\d+ k parameters"),
        ({"max_latency": "1us"}, "No size is within the budget"),
        ({"max_latency": "5"}, "such as 5ms"),
        ({"max_macs": "lots"}, "such as 200M"),
        ({"widths": "0.5,wide"}, "written like 0.25,0.5,1"),
        ({"widths": [64]}, "A width is a multiple"),
        ({"resolutions": [64.5]}, "whole number of pixels"),
        ({"steps": 0}, "steps must be"),
        ({"seed": -1}, "seed must be"),
        ({"tolerance": -1}, "tolerance is in points"),
        ({"device": "abacus"}, "can't be used"),
        ({"fit": "zoom"}, "crop, pad or stretch"),
        ({"optimizer": "lion"}, "adamw or sgd"),
        ({"pretrained": True, "widths": [1, 2]}, "not widened to 2"),
    ],
)
def test_refused_before_any_training(colours, trained, options, message):
    with pytest.raises(WidthtuneError, match=message):
        run(colours, **options)
    assert not trained and not list(Path().iterdir())


def test_nothing_is_written_into_the_data(tmp_path, monkeypatch):
    root = write_classes(tmp_path / "data", count=10)
    before = sorted(root.rglob("*"))
    monkeypatch.chdir(root)
    with pytest.raises(WidthtuneError, match="inside the data"):
        run(".", out="results")
    assert "too little data" in " ".join(run(".").warnings)
    assert sorted(root.rglob("*")) == before


def test_nothing_learned_is_said(tmp_path):
    rng = np.random.default_rng(0)
    result = run((rng.integers(0, 256, (600, 16, 16, 3), np.uint8), np.arange(600) % 3))
    assert result.confidence == "low" and result.warnings[0].startswith("Nothing was learned")


def test_a_model_with_one_input_size_keeps_it(colours):
    model = nn.Sequential(nn.Conv2d(3, 16, 8, 8), nn.ReLU(), nn.Flatten(), nn.Linear(256, 3))
    result = run(colours, model)
    assert result.resolution == 32 and "Left out: 16 px." in " ".join(result.reasons)


def test_a_transformer_is_not_judged_by_the_band(colours):
    assert "rests on short-run accuracy" in " ".join(run(colours, "test_vit").reasons)


def test_pretrained_weights_are_kept(colours):
    model = tiny(1000)
    result = run(colours, model, pretrained=True, widths=[1])
    assert torch.equal(result.build_model()[0].weight, model[0].weight)


def test_out_of_time_gives_an_answer_and_resumes(colours):
    early = run(colours, time=1e-3)
    assert early.predicted and not early.finished and "predicted, not trained" in str(early)
    assert figures(run(colours)) == figures(run(colours, out="other"))


def test_verify_trains_both_and_is_remembered(colours):
    result = run(colours, "test_resnet", verify=True, epochs=1, optimizer="sgd")
    assert len(list(result.directory.glob("*/model.safetensors"))) == 2
    assert result.stock.full_accuracy is not None and "In full" in str(result)
    assert run(colours, "test_resnet", epochs=1, optimizer="sgd") == result


def test_ctrl_c_reports_and_resumes_without_repeats(colours, trained):
    def interrupt(trial):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as stopped:
        run(colours, on_trial=interrupt)
    assert len(stopped.value.result.trials) == 1
    resumed = run(colours)
    assert len(trained) == len(set(trained)) == len(resumed.trials)
    assert figures(resumed) == figures(run(colours, out="other"))


def test_half_a_line_in_the_journal(colours, trained):
    whole = run(colours)
    journal = whole.directory / "study.journal"
    content = journal.read_bytes()
    journal.write_bytes(content[: content.rindex(b'"record"')])
    assert figures(run(colours)) == figures(run(colours)) == figures(whole)
    assert len(trained) == len(whole.trials) + 1


def test_a_full_disk(colours, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(WidthtuneError, match="Free some space"):
        run(colours, on_trial=lambda trial: patch.setattr(os, "fsync", full))
    assert figures(run(colours)) == figures(run(colours, out="other"))


def test_other_settings_are_refused_and_nothing_is_lost(colours, tmp_path):
    run(colours, out="here")
    before = {path: path.read_bytes() for path in Path("here").iterdir()}
    changes = {
        "steps": {"steps": 26},
        "resolutions": {"resolutions": [8, 16]},
        "widths": {"widths": [0.5]},
        "model": {"model": "test_resnet"},
        "data": {"data": write_classes(tmp_path / "more")},
    }
    for key, change in changes.items():
        with pytest.raises(WidthtuneError, match=rf"other settings \({key}\)"):
            run(**{"data": colours, "out": "here"} | change)
    assert {path: path.read_bytes() for path in Path("here").iterdir()} == before


def test_a_second_run_in_the_same_folder_is_turned_away(colours):
    def intrude(trial):
        with pytest.raises(WidthtuneError, match="Another run is using"):
            run(colours)

    assert run(colours, on_trial=intrude).finished


def test_the_study_opens_in_optuna(colours):
    result = run(colours)
    backend = optuna.storages.journal.JournalFileBackend(str(result.directory / "study.journal"))
    study = optuna.load_study(study_name=None, storage=optuna.storages.JournalStorage(backend))
    found = [(t.params["width"], t.value, t.user_attrs["mean_saturation"]) for t in study.trials]
    assert found == [(t.width, t.balanced_accuracy, t.mean_saturation) for t in result.trials]


class Rigid(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.out = nn.Conv2d(3, 8, 4, 4), nn.Linear(8, 3)
        self.register_buffer("table", torch.randn(8, 1, 1))

    def forward(self, x):
        return self.out((self.conv(x) + self.table).mean((2, 3)))


def test_a_model_that_cannot_be_scaled_can_still_have_its_resolution_searched(colours):
    with pytest.raises(WidthtuneError, match="--widths 1"):
        run(colours, Rigid())
    assert run(colours, Rigid(), widths=[1]).width == 1


def test_a_model_for_the_images_own_size_is_its_own_stock_model(colours):
    model = nn.Sequential(nn.Conv2d(3, 16, 2, 2), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 144, 3))
    images = torch.randn(90, 3, 24, 24) + (torch.arange(90) % 3)[:, None, None, None]
    result = run((images, torch.arange(90) % 3), model, resolutions=None)
    assert result.resolution == result.stock.resolution == 24
