import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import widthtune
from widthtune import WidthtuneError
from widthtune.cli.commands import app
from widthtune.data.preprocess import Preprocess
from widthtune.trained import onnx_preprocess, quantisation
from widthtune.training import onnx_runtime

from samples import CLASSES, picture, tiny


def run(path, batch):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: np.asarray(batch)})[0]


def test_any_batch_size_and_the_metadata(trained):
    arguments = ["export", str(trained.directory), "--onnx", "out/model.onnx", "--json"]
    record = json.loads(CliRunner().invoke(app, arguments).stdout)
    assert record["checked_images"] == 32 and record["input_shape"] == ["batch", 3, 24, 24]
    model, preprocess, _ = widthtune.load(trained)
    for size in (1, 3):
        batch = torch.stack([preprocess(picture(seed, seed)) for seed in range(size)])
        np.testing.assert_allclose(run("out/model.onnx", batch), model(batch).detach(), atol=1e-4)
    session = onnxruntime.InferenceSession("out/model.onnx", providers=["CPUExecutionProvider"])
    about = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert tuple(about["classes"]) == CLASSES
    assert (tuple(about["preprocess"]["std"]), about["preprocess"]["fit"]) == (
        preprocess.std,
        "crop",
    )


@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
@pytest.mark.parametrize(
    ("size", "stored", "channels", "enlarging"),
    [
        (24, 24, 3, "bicubic"),
        (40, 17, 1, "bilinear"),
        (40, 17, 3, "bicubic"),
        ((12, 40), (12, 40), 3, "bilinear"),
    ],
)
def test_the_graph_resizes_as_pillow_does(fit, size, stored, channels, enlarging):
    preprocess = Preprocess(
        size, stored, fit, (0.5, 0.4, 0.3), (0.25,) * 3, channels, None, enlarging
    )
    graph = onnx_runtime.Session(onnx_preprocess.preprocess_graph(preprocess).SerializeToString())
    random, exact = np.random.default_rng(0), 0
    for sides in random.integers(8, 90, (30, 2)):
        pixels = random.integers(0, 256, (*sides, 3), np.uint8)
        gap = (graph(torch.from_numpy(pixels)[None])[0] - preprocess(Image.fromarray(pixels))).abs()
        assert gap.max() < (3.01 if size != stored else 1.01) / 255 / 0.25
        exact += gap.max() < 1e-5
    assert exact >= 10  # Pillow may take the axes in the other order, by the image's shape


def test_preprocessing_in_the_graph(trained):
    widthtune.export(trained, "model.onnx", preprocessing=True)
    model, preprocess, _ = widthtune.load(trained)
    images = [picture(seed, seed, (101, 67)) for seed in range(2)]
    expected = model(torch.stack([preprocess(image) for image in images])).detach()
    np.testing.assert_allclose(run("model.onnx", np.stack(images)), expected, atol=1e-4)


@pytest.mark.parametrize("ways", ["the first", "all"])
def test_int8_reports_the_score_of_the_file(trained, monkeypatch, ways):
    monkeypatch.setattr(quantisation, "AGREEMENT", 0 if ways == "the first" else 2)
    made = widthtune.export(trained, "int8.onnx", int8=True, preprocessing=ways == "all")
    held, right = widthtune.evaluate(trained).outcomes, {name: [] for name in CLASSES}
    for one in held:
        given = Image.open(one.file) if made.preprocessing else trained.preprocess(one.file)
        answer = CLASSES[run("int8.onnx", np.asarray(given)[None]).argmax()]
        right[one.truth].append(answer == one.truth)
    assert made.int8.score == pytest.approx(np.mean([np.mean(hits) for hits in right.values()]))
    assert made.float32.score == pytest.approx(trained.score) and made.scored_images == len(held)
    assert Path("int8.onnx").stat().st_size == made.int8.bytes < made.float32.bytes
    assert "Before and after" in str(made)


def test_a_mismatch_leaves_no_file(trained, monkeypatch):
    monkeypatch.setattr(onnx_preprocess, "PILLOW_BITS", 2)
    with pytest.raises(WidthtuneError, match="resizing differs"):
        widthtune.export(trained, "model.onnx", preprocessing=True)
    trace = onnx_runtime.EXPORTERS[0]
    other = [lambda model, example, **names: trace(tiny(3).eval(), example, **names)]
    monkeypatch.setattr(onnx_runtime, "EXPORTERS", other)
    with pytest.raises(WidthtuneError, match="differ from PyTorch's"):
        widthtune.export(trained, "model.onnx")
    assert not list(Path().iterdir())


@pytest.mark.parametrize("folder", ["format-1", "format-2"])
def test_without_its_data_it_says_so(folder, colours):
    stored = Path(__file__).parents[1] / "stored" / folder / "trained"
    made = widthtune.export(stored, "model.onnx", model=tiny)
    assert made.checked_images == 0 and "noise only" in made.warnings[0]
    unlabelled = colours / "val" / "red"
    assert widthtune.export(stored, "model.onnx", model=tiny, data=unlabelled).checked_images == 20
    with pytest.raises(WidthtuneError, match="data"):
        widthtune.export(stored, "model.onnx", model=tiny, int8=True)
