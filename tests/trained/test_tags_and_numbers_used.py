import csv
import io
import json

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import widthtune
from widthtune import WidthtuneError
from widthtune.cli.commands import app

from samples import TINY, tinted

LABELS = {"tags": "tags", "number": "grams,litres"}


def write_table(root, count, seed):
    pixels, tints = tinted(count, seed=seed)
    lines = ["image,tags,grams,litres"]
    for row, (image, (red, green)) in enumerate(zip(pixels, tints, strict=True)):
        Image.fromarray(image).save(root / f"{row}.png")
        tags = "|".join(["red"] * int(red > 0.5) + ["green"] * int(green > 0.6))
        litres = f"{green / 100:.5f}" if row % 10 else ""
        lines.append(f"{row}.png,{tags},{5000 + 1000 * red:.1f},{litres}")
    (root / "labels.csv").write_text("\n".join(lines))
    return root, tints


@pytest.fixture(scope="module", params=LABELS)
def model(request, tmp_path_factory):
    root, kind = write_table(tmp_path_factory.mktemp("data"), 200, 0)[0], request.param
    out = tmp_path_factory.mktemp("model")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WIDTHTUNE_CACHE", str(tmp_path_factory.mktemp("cache")))
        options = {"label": LABELS[kind], "target": kind, "epochs": 15, "batch_size": 32}
        return widthtune.train(TINY, root, 1, 16, out=out, **options)


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("others"), 40, 1)


def command(*words):
    done = CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def test_evaluate_gives_the_score_of_training(model, tmp_path):
    record = json.loads(command("evaluate", model.directory, "--json", "--html", tmp_path / "e"))
    assert record["score"] == pytest.approx(model.score, abs=1e-4) and model.score > 0.7
    assert [one["score"] for one in record["per_output"]] == pytest.approx(model.class_scores, 1e-3)
    texts = str(model), command("evaluate", model.directory), (tmp_path / "e").read_text()
    assert all(model.metric in text and "accuracy" not in text for text in texts)


def test_other_images_are_scored_as_their_predictions_say(model, others):
    root, tints = others
    found = widthtune.predict(model, [root / f"{row}.png" for row in range(40)])
    scores = {one.name: one for one in widthtune.evaluate(model, root).per_output}
    if model.target.kind == "tags":
        given, has = np.array(["red" in one.tags for one in found]), tints[:, 0] > 0.5
        assert scores["red"].recall == given[has].mean() > 0.7
    else:
        truth = 5000 + 1000 * tints[:, 0]
        misses = [one.values["grams"] for one in found] - truth
        assert scores["grams"].mean_error == pytest.approx(abs(misses).mean(), abs=0.1)
        assert scores["grams"].score == pytest.approx(1 - (misses**2).mean() / truth.var(), 1e-3)
        assert scores["litres"].images == 36


def test_data_with_other_labels_is_refused(model):
    with pytest.raises(WidthtuneError, match="other labels than the model"):
        widthtune.evaluate(model, (tinted(8)[0], np.arange(16).reshape(8, 2) % 3 // 2))


def test_predictions_are_printed_with_a_column_for_each_output(model, others):
    files = others[0] / "0.png", others[0] / "gone.png"
    good, bad = json.loads(command("predict", model.directory, *files, "--json"))["predictions"]
    assert tuple(good["values"]) == model.classes and bad["error"] and "values" not in bad
    row, _ = csv.DictReader(io.StringIO(command("predict", model.directory, *files, "--csv")))
    assert {name: float(row[name]) for name in model.classes} == good["values"]
    assert len(command("predict", model.directory, *files).splitlines()) == 3


@pytest.mark.parametrize("options", [{}, {"preprocessing": True, "int8": True}])
def test_the_loaded_and_the_exported_model_give_what_predict_does(model, others, options, tmp_path):
    runtime, file = pytest.importorskip("onnxruntime"), others[0] / "0.png"
    network, preprocess, _ = widthtune.load(model)
    exported = widthtune.export(model, tmp_path / "model.onnx", **options)
    given = np.array(Image.open(file)) if options else preprocess(file).numpy()
    session = runtime.InferenceSession(exported.file, providers=["CPUExecutionProvider"])
    (output,) = session.run([exported.output_name], {exported.input_name: given[None]})
    both = torch.cat([network(preprocess(file)[None]).detach(), torch.from_numpy(output)])
    loaded, ours = (both.sigmoid() if model.target.kind == "tags" else both).tolist()
    expected = [*widthtune.predict(model, file)[0].values.values()]
    assert loaded == pytest.approx(expected, 1e-4)
    assert ours == pytest.approx(expected, 0.2 if options else 1e-4) and "softmax" not in str(
        exported
    )
    if options:
        assert exported.float32.score == pytest.approx(model.score, abs=1e-3)
        assert exported.int8.score > model.score - 0.05
