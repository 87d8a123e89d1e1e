"""Checkpoints from another training script, which fed them in its own way."""

import shlex
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import widthtune
from widthtune import WidthtuneError

from samples import TINY, tiny

NATURAL = ("a2", "A10", "b, c", "D")  # sorted: A10, D, a2, "b, c"
RIGHT = {"resolution": 32, "mean": 0, "std": 1, "classes": NATURAL}


def stripes(label, rng):
    """Dark or light, and fine or coarse: one needs the normalisation, and one the resolution."""
    wave = np.sin(np.arange(32) * 2 * np.pi / (4, 12)[label % 2] + rng.uniform(0, 7))
    pixels = (90, 150)[label // 2] + 40 * wave[:, None, None] + rng.normal(0, 12, (32, 32, 3))
    return pixels.clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    """The data, and a model trained on it in plain torch with no normalisation."""
    root, rng = tmp_path_factory.mktemp("stripes"), np.random.default_rng(0)
    labels = np.arange(128) % 4
    for split in ("val", "train"):
        pixels = np.stack([stripes(label, rng) for label in labels])
        for row, label in enumerate(labels):
            (folder := root / split / NATURAL[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels[row]).save(folder / f"{row}.png")
    torch.manual_seed(0)
    model, batch = tiny(4), torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    for step in range(100):
        rows = slice(step % 4 * 32, step % 4 * 32 + 32)
        nn.functional.cross_entropy(model(batch[rows]), torch.tensor(labels[rows])).backward()
        optimizer.step()
        optimizer.zero_grad()
    return root, model.eval()


def look(theirs, content=None, **keywords):
    torch.save(content or theirs[1].state_dict(), "weights.pt")
    return widthtune.inspect(TINY, theirs[0], checkpoint="weights.pt", **keywords)


def test_fed_rightly_it_gets_a_verdict_and_the_report_says_how(theirs):
    found = look(theirs, **RIGHT)
    assert (found.accuracy, found.misfed) == (1, False) and found.verdict != "unknown"
    assert found.to_dict()["feeding"]["classes"] == list(NATURAL)
    assert "mean 0, 0, 0 and std 1, 1, 1 (as given)" in str(found) and "% target" in str(found)


@pytest.mark.parametrize(
    "wrong",
    [
        {"mean": None, "std": None},
        {"mean": 0.5, "std": 0.1},
        {"resolution": 96},
        {"classes": None},
        {"classes": ("A10", "a2", "b, c", "D")},
        {"resolution": 96, "mean": None, "std": None, "classes": None},
    ],
)
def test_fed_wrongly_it_gets_none_and_the_remedy_works(theirs, wrong):
    found = look(theirs, **RIGHT | wrong)
    assert (found.verdict, found.misfed) == ("unknown", True) and "% target" not in str(found)
    flags = shlex.split(found.diagnosis[0].partition("try: ")[2])
    remedy = {flag[2:]: value for flag, value in zip(flags[::2], flags[1::2], strict=True)}
    remedy |= {"resolution": int(remedy["resolution"])} if "resolution" in remedy else {}
    mended = look(theirs, **RIGHT | wrong | remedy)
    assert (mended.accuracy, mended.misfed) == (1, False)


def test_any_order_of_classes_is_found(theirs):
    state, order = theirs[1].state_dict(), [2, 0, 3, 1]
    state |= {name: state[name][order] for name in ("15.weight", "15.bias")}
    assert look(theirs, state, **RIGHT).diagnosis[0].endswith("--classes '\"b, c\",a2,D,A10'")
    Path("names.txt").write_text("".join(f"{NATURAL[label]}\n" for label in order))
    for classes in ('"b, c",a2,D,A10', "names.txt"):
        assert look(theirs, state, **RIGHT | {"classes": classes}).accuracy == 1


def test_batch_norm_tells_what_accuracy_does_not(colours):
    trained = widthtune.train(TINY, colours, 1, 32, epochs=20)
    model = widthtune.load(trained.directory).model
    with torch.no_grad():  # as if it had been trained on inputs 0.45 times the size
        model[0].weight /= 0.45
    found = widthtune.inspect(model, colours, pretrained=True, resolution=32)
    assert (found.accuracy, found.verdict) == (1, "unknown")
    assert "BatchNorm" in found.diagnosis[0] and "--std 0.5,0.5,0.5" in found.diagnosis[0]


def test_timms_checkpoint_needs_no_flags(theirs):
    args = Namespace(img_size=32, mean=[0.0], std=[1.0, 1.0, 1.0])
    content = {"arch": "tiny", "version": 2, "args": args, "state_dict": theirs[1].state_dict()}
    found = look(theirs, content)
    assert (found.accuracy, found.misfed) == (1, False)
    assert list(found.feeding.origins.values()) == ["saved", "saved", "assumed"]


def test_a_module_with_other_outputs_is_not_scored_through_a_new_classifier(theirs):
    found = widthtune.inspect(tiny(10), theirs[0], pretrained=True, resolution=32)
    assert (found.accuracy, found.verdict) == (None, "unknown")
    assert "10 outputs for 4 classes" in found.diagnosis[0]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"mean": "0.5,0.5"}, "one number or 3"),
        ({"mean": "grey"}, "one number or 3"),
        ({"std": 0}, "above 0"),
        ({"mean": "123,117,104"}, "divided by 255"),
        ({"classes": "a2,A10,x,D"}, "other classes than the model: b, c"),
        ({"classes": "nowhere.txt"}, "can't be read"),
    ],
)
def test_flags_that_make_no_sense(theirs, wrong, message):
    with pytest.raises(WidthtuneError, match=message):
        look(theirs, **RIGHT | wrong)
