"""Running again, and following a remedy, with the same --out."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import widthtune
from widthtune import WidthtuneError
from widthtune.report.text import as_text
from widthtune.report.training import training_report
from widthtune.training import full

from earlier import train_as_format_1
from samples import TINY, picture, tiny

STORED = Path(__file__).parents[1] / "stored" / "format-1"


def test_a_lower_rate_is_accepted_after_a_divergence(colours, monkeypatch):
    monkeypatch.setattr(full, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(WidthtuneError, match="Lower --lr"):
        widthtune.train(TINY, colours, 1, 16, epochs=2, lr=1e30, out="here")
    assert widthtune.train(TINY, colours, 1, 16, epochs=2, lr=0.01, out="here").recipe.lr == 0.01


def test_a_search_with_no_score_gives_way_and_one_with_a_score_does_not(colours):
    def fussy(num_classes):
        def check(module, inputs):
            if inputs[0].shape[-1] == 32 and torch.is_grad_enabled() and len(inputs[0]) > 2:
                raise RuntimeError("no")

        model = tiny(num_classes)
        model.register_forward_pre_hook(check)
        return model

    def search(side):
        return widthtune.recommend(
            fussy, colours, widths=[1], resolutions=[side], steps=2, out="here"
        )

    with pytest.raises(WidthtuneError, match="fails in training"):
        search(32)
    assert search(16).resolution == 16
    Path("here/result.json").unlink()
    with pytest.raises(WidthtuneError, match="other settings"):
        search(24)


def test_a_tilde_that_names_no_user_is_part_of_the_name(colours):
    trained = widthtune.train(TINY, colours, 1, 16, epochs=1, out="~results")
    assert trained.directory == Path.cwd() / "~results"


def test_a_folder_in_place_of_a_file():
    with pytest.raises(WidthtuneError, match="is a folder"):
        widthtune.Recommendation.load(STORED).save_html(".")


def test_a_smaller_batch_is_accepted_after_running_out_of_memory(colours):
    def hungry(num_classes):
        def check(module, inputs):
            if len(inputs[0]) > 32:
                raise torch.OutOfMemoryError("CUDA out of memory.")

        (model := tiny(num_classes)).register_forward_pre_hook(check)
        return model

    with pytest.raises(WidthtuneError, match="Lower --batch-size"):
        widthtune.train(hungry, colours, 1, 16, epochs=1, out="here")
    widthtune.train(hungry, colours, 1, 16, epochs=1, batch_size=32, out="here")
    with pytest.raises(WidthtuneError, match="runs out of memory"):
        widthtune.inspect(hungry, colours, checkpoint="here")


@pytest.mark.parametrize("out", ["widthtune-runs/earlier", None])
def test_a_run_of_format_1_is_resumed_on_its_own_hold_out(colours, monkeypatch, out):
    job, steps = (TINY, colours / "train", 1, 16), []

    def stop_once(label, done, total):
        if label.startswith("Training"):
            steps.append(done)
            if steps == [1, 2]:
                raise KeyboardInterrupt

    monkeypatch.setattr(full, "CHECKPOINT_SECONDS", 0)
    whole = train_as_format_1(*job, epochs=3)
    assert widthtune.train(*job, epochs=3, out="earlier").seconds == whole.seconds
    with pytest.raises(KeyboardInterrupt):
        train_as_format_1(*job, epochs=3, out="widthtune-runs/earlier", progress=stop_once)
    resumed = widthtune.train(*job, epochs=3, out=out, progress=stop_once)
    assert steps == [1, 2, 3, 4, 5] and "hold-out is kept" in resumed.warnings[0]
    states = (widthtune.load(run.directory).model.state_dict() for run in (whole, resumed))
    assert all(map(torch.equal, *(state.values() for state in states), strict=True))


@pytest.fixture
def searched(colours, tmp_path):
    data = shutil.copytree(colours, tmp_path / "data")
    options = {"widths": [1], "resolutions": [16], "steps": 2, "epochs": 1, "out": "search"}
    return widthtune.recommend(TINY, data / "train", val=data / "val", **options), data


@pytest.mark.parametrize("listed", [True, False])
def test_training_says_that_the_data_has_changed(searched, listed):
    result, data = searched
    if not listed:
        result = replace(result, task=replace(result.task, listing=None))
    assert result.train().warnings == ()
    picture(99).save(data / "train" / "red" / "new.png")
    assert "data has changed since the search" in as_text(training_report(result.train()))


def test_a_relabelled_image_is_a_change(searched):
    result, data = searched
    next((data / "train" / "red").iterdir()).rename(data / "train" / "blue" / "was-red.png")
    assert "data has changed" in result.train().warnings[0]


@pytest.mark.parametrize("moved", ["", "train"])
def test_moved_data_keeps_its_val_and_is_no_change(searched, tmp_path, moved):
    result, data = searched
    shutil.copytree(data / moved, tmp_path / "new" / moved, copy_function=shutil.copy)
    shutil.rmtree(data / moved)
    with pytest.raises(WidthtuneError, match="Give it as --data"):
        result.train()
    trained = result.train(data=tmp_path / "new" / "train")
    assert (trained.data.train, trained.data.val, trained.warnings) == (120, 60, ())


@pytest.mark.parametrize("name", ["moved", "moved/result.json"])
def test_a_moved_search_trains_in_its_new_place(searched, name):
    Path("search").rename("moved")
    trained = widthtune.Recommendation.load(name).train()
    assert trained.directory.parent == Path.cwd() / "moved" and not Path("search").exists()


def test_the_report_says_what_was_read(tmp_path):
    for seed in range(8):
        (folder := tmp_path / "long" / ("ants", "bees")[seed % 2]).mkdir(
            parents=True, exist_ok=True
        )
        picture(seed, size=(64, 16)).save(folder / f"{seed}.png")
    (folder / "broken.png").touch()
    report = as_text(training_report(widthtune.train(TINY, folder.parent, 1, 16, epochs=1)), 400)
    assert all(words in report for words in ("ants, bees", "Skipped files: 1", "drops 75%"))
