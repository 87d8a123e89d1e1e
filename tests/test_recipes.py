"""The recipes and the manual's examples, at a small size."""

import importlib.util
import re
from functools import partial
from itertools import product
from pathlib import Path

import pytest
import torch
from PIL import Image

import widthtune
from widthtune.models.cost import count_params

from samples import CLASSES, picture

ROOT = Path(__file__).parents[1]


def run(name, *arguments):
    spec = importlib.util.spec_from_file_location(name, ROOT / "recipes" / f"{name}.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    module.main(*arguments)


def test_own_folder(colours, monkeypatch):
    small = partial(widthtune.recommend, resolutions=[16, 32], widths=[0.125])
    monkeypatch.setattr(widthtune, "recommend", small, raising=False)
    run("own_folder", colours, 5)
    assert "<h1>Use resnet18" in Path("report.html").read_text()


def test_latency_and_export(colours):
    run("latency_and_export", colours, 5, 1, "1s")
    program = torch.export.load("model.pt2")
    assert program.module()(*program.example_inputs[0]).shape == (1, 3)


@pytest.mark.parametrize(
    ("name", "arguments", "printed"),
    [
        ("own_model", [25], "Use Net at width"),
        ("joint_search", [5, 2], "saturation 0."),
        ("dask_cluster", [5], "Use resnet18"),
        ("tracker_loop", None, "Mean by epoch: [0."),
        ("tracker_lightning", None, "Mean saturation: 0."),
    ],
)
@pytest.mark.filterwarnings("ignore:::lightning")
def test_recipes(colours, capsys, name, arguments, printed):
    run(name, *([colours, *arguments] if arguments else []))
    assert printed in capsys.readouterr().out


@pytest.mark.parametrize("name", ["unet", "lraspp"])
def test_segmentation(name, capsys):
    for side, number in product(("train", "val"), range(4)):
        mask = Image.new("L", (32, 32), number)
        for kind, image in (("images", picture(number)), ("masks", mask)):
            Path(side, kind).mkdir(parents=True, exist_ok=True)
            image.save(Path(side, kind, f"{number}.png"))
    run("segmentation", ".", name, 4)
    assert re.match(r"Use \w+ at width [\d.]+ and \d+.\d+ px", capsys.readouterr().out)


@pytest.mark.filterwarnings("ignore:::lightning")
def test_objective_in_lightning(capsys):
    run("objective_lightning", 3)
    assert "Use resnet18 at width" in capsys.readouterr().out


PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text()
]


def in_the_readme(names, printed):
    result = names["result"]
    assert count_params(names["model"]) == result.params <= 3e6
    assert printed.split() == [str(result.width), str(result.resolution), str(result.cut)]


def in_the_api(names, printed):
    result, study, sampler = names["result"], names["study"], names["sampler"]
    assert (
        printed.startswith("Use resnet18 at width") and "<h1>Use" in Path("report.html").read_text()
    )
    assert (
        widthtune.Recommendation.load("advice.json") == result
        and Path("plots/accuracy.svg").exists()
    )
    assert names["own"].data is None and names["own"].trials[0].score < 0
    assert study.trials[0].params["width"] == result.width
    assert study.trials[0].user_attrs["mean_saturation"] == names["trained"].profile.mean
    assert sampler.advice(names["led"]) in sampler.space.variants and len(names["led"].trials) == 3


def in_the_models(names, printed):
    assert (names["model"].fc.in_features, names["wider"].fc.in_features) == (256, 512)
    assert count_params(names["short"]) == pytest.approx(count_params(names["model"]) / 4, rel=0.01)


def in_the_toolkit(names, printed):
    assert len(names["profile"].layers) == 17 and "layer4.1.conv2" in printed
    assert names["metrics"]["saturation/mean"] == names["profile"].mean
    assert 0 < names["projection"].used < names["projection"].total == names["found"].total
    assert list(names["accuracies"]) == [layer.name for layer in names["profile"].layers]


def in_the_training(names, printed):
    assert names["classes"] == CLASSES and count_params(names["model"]) == names["trained"].params


def in_the_using(names, printed):
    first = names["predictions"][0]
    assert names["classify"](first.file) == first.label and first.file in printed
    assert names["evaluation"].score == names["trained"].score
    assert "balanced" in names["exported"].metric and Path("evaluation.html").exists()


def in_the_narrowing(names, printed):
    assert count_params(names["small"]) == pytest.approx(count_params(names["model"]) / 4, rel=0.05)
    assert torch.equal(names["again"].fc.weight, names["small"].fc.weight)


CHECKS = {
    "README.md": in_the_readme,
    "api.md": in_the_api,
    "models.md": in_the_models,
    "narrowing.md": in_the_narrowing,
    "toolkit.md": in_the_toolkit,
    "training.md": in_the_training,
    "using-a-model.md": in_the_using,
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_examples_do_what_it_says(page, colours, monkeypatch, capsys):
    """With a small folder in place of the data set, and a few steps."""
    small = partial(widthtune.recommend, steps=3, resolutions=[32], widths=[0.125, 0.25])
    monkeypatch.setattr(widthtune, "recommend", small, raising=False)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.S):
        exec(block.replace('"imagenette"', repr(str(colours))), names)
    CHECKS[page.name](names, capsys.readouterr().out)
