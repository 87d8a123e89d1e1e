import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torchmetrics.functional import classification as reference
from typer.testing import CliRunner

import widthtune
from widthtune import WidthtuneError
from widthtune.cli.commands import app
from widthtune.trained.by_class import Evaluation, Outcome

from samples import CLASSES, TINY, picture, tiny, write_classes

STORED = Path(__file__).parents[1] / "stored"


def test_the_figures_are_those_of_training_and_of_torchmetrics(trained):
    record = json.loads(
        CliRunner().invoke(app, ["evaluate", str(trained.directory), "--json"]).stdout
    )
    model, preprocess, classes = widthtune.load(trained)
    logits = model(torch.stack([preprocess(file) for file in record["files"]]))
    pair = logits, torch.tensor([classes.index(Path(f).parent.name) for f in record["files"]]), 3
    assert record["confusion"] == reference.multiclass_confusion_matrix(*pair).tolist()
    for key in ("recall", "precision"):
        expected = getattr(reference, f"multiclass_{key}")(*pair, average=None).tolist()
        assert [one[key] for one in record["per_class"]] == pytest.approx(expected)
    assert (record["accuracy"], record["score"]) == pytest.approx((trained.accuracy, trained.score))
    assert [one["recall"] for one in record["per_class"]] == list(trained.class_scores)
    assert record["trained_on"] == 0 and len(record["files"]) == trained.data.val
    sureness = [one["probability"] for one in record["mistakes"]]
    assert sureness and sureness == sorted(sureness, reverse=True)


def test_the_interval_covers_the_truth_19_times_in_20(trained):
    random, counts, recalls = np.random.default_rng(0), (100, 30, 10), (0.9, 0.8, 0.6)
    covered = 0
    for _ in range(400):
        outcomes = [
            Outcome("", "", name, name if draw < recall else "other", 1, False)
            for name, count, recall in zip(CLASSES, counts, recalls, strict=True)
            for draw in random.random(count)
        ]
        low, high = Evaluation(trained, "", True, tuple(outcomes), (), (), ()).interval
        covered += low <= np.mean(recalls) <= high
    assert 0.9 < covered / 400 < 0.98


def test_the_same_images_are_found_when_the_data_has_changed(trained, uneven, tmp_path):
    before, root = widthtune.evaluate(trained), shutil.copytree(uneven, tmp_path / "moved")
    write_classes(root, (*CLASSES, "new"), count=9, seed=5)
    relabelled = next(one.name for one in before.mistakes if "wrong" in one.name)
    (root / relabelled).rename(root / "green" / "mended.png")
    (root / (gone := before.outcomes[-1].name)).unlink()
    after = widthtune.evaluate(trained, root, held_out=True)
    names = {one.name for one in before.outcomes} - {gone, relabelled} | {"green/mended.png"}
    assert sorted(one.name for one in after.outcomes) == sorted(names)
    assert len(after.mistakes) < len(before.mistakes) and gone in after.notes[0]


def test_images_that_were_trained_on_are_counted(trained, uneven):
    result = widthtune.evaluate(trained, uneven)
    assert result.trained_on == trained.data.train
    assert result.unseen_score == pytest.approx(trained.score)
    assert f"trained on {trained.data.train} of these" in str(result)


def test_other_classes_one_class_and_broken_files(trained, tmp_path):
    root = write_classes(tmp_path / "new", ("Blue", "violet"), seed=7)
    (root / "Blue" / "broken.png").write_text("no image")
    result = widthtune.evaluate(trained, root)
    assert [one.images for one in result.per_class] == [5, 0, 0] and result.score == 1
    assert all(word in str(result) for word in ("violet", "broken.png", "green, red"))
    shutil.rmtree(root / "violet")
    assert widthtune.evaluate(trained, root).confusion[0] == [5, 0, 0]
    (root / "Blue").rename(root / "cyan")
    with pytest.raises(WidthtuneError, match="other classes than the model: cyan"):
        widthtune.evaluate(trained, root)
    with pytest.raises(WidthtuneError, match="none of the images that were held out"):
        widthtune.evaluate(trained, root, held_out=True)


def test_names_stay_text_and_lost_data_is_explained(tmp_path):
    names = "<img src=x onerror=alert(1)>", '"[red]'
    root = write_classes(tmp_path / "data", names, 10)
    trained = widthtune.train(TINY, root, 1, 16, epochs=2, batch_size=8, lr=1e-9)
    result = widthtune.evaluate(trained)
    result.save_html("page.html")
    page = Path("page.html").read_text()
    assert names[0] not in page and "&lt;img" in page and names[1] in str(result)
    assert page.count("data:image/jpeg") == len(result.mistakes) > 0
    root.rename(tmp_path / "moved")
    with pytest.raises(WidthtuneError, match="no longer at"):
        widthtune.evaluate(trained)
    assert widthtune.evaluate(trained, tmp_path / "moved", held_out=True).score == result.score


def test_arrays_and_a_model_given_as_objects():
    pixels = np.stack([np.asarray(picture(row, row % 2)) / 255 - 0.5 for row in range(40)])
    data = pixels, np.arange(40) % 2
    trained = widthtune.train(tiny, data, 1, 16, epochs=2, batch_size=8)
    with pytest.raises(WidthtuneError, match="held_out=True"):
        widthtune.evaluate(trained, model=tiny)
    result = widthtune.evaluate(trained, data, held_out=True, model=tiny)
    assert (result.score, len(result.files)) == (trained.score, trained.data.val)


def test_folders_of_earlier_releases(trained, colours, tmp_path):
    older = shutil.copytree(trained.directory, tmp_path / "older")
    (older / "held_out.json").unlink()
    assert widthtune.evaluate(older).files == widthtune.evaluate(trained).files
    result = widthtune.evaluate(STORED / "format-1" / "trained", colours, model=tiny)
    assert result.accuracy == 1 and result.trained_on is None and "format 1" in str(result)
    assert "Next" in str(result.trained)
