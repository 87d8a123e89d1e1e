"""The recipes and the manual's examples, at a small size."""

import importlib.util
import re
from functools import partial
from pathlib import Path

import pytest
import torch

import widthtune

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


PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_examples_run(page, colours, monkeypatch):
    """With a small folder in place of the data set, and a few steps."""
    small = partial(widthtune.recommend, steps=3, resolutions=[32], widths=[0.125, 0.25])
    monkeypatch.setattr(widthtune, "recommend", small, raising=False)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.S):
        exec(block.replace('"imagenette"', repr(str(colours))), names)
    assert names["widthtune"] is widthtune
