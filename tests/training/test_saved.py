"""`load` gives the outputs that were saved, or refuses."""

from pathlib import Path

import pytest
import torch
import torchvision
from torch import nn

import widthtune
from widthtune import WidthtuneError
from widthtune.models.catalogue import find_architecture
from widthtune.training import full, saved
from widthtune.training.reference import Reference

from samples import tiny, write_classes

STORED = Path(__file__).parents[1] / "stored" / "format-1" / "trained"
NET = """
from torch import nn
from wt_parts import act

class Net(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.blocks = nn.Sequential(nn.Conv2d(3, 8, 3), *[nn.Conv2d(8, 8, 1) for _ in range(2)])
        self.out = nn.Linear(8, num_classes)

    def forward(self, x):
        return self.out(act(self.blocks(x)).mean((2, 3)))
"""


@pytest.fixture
def train_net(colours):
    Path("net.py").write_text(NET)
    Path("wt_parts.py").write_text("from torch import relu as act")
    return lambda: widthtune.train("net.py:Net", colours, 1, 8, epochs=1).directory


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("range(2)", "range(1)", "spare tensors, blocks.2"),
        ("range(2)", "range(3)", "lacks blocks.3"),
        (".mean(", ".amax(", "other outputs"),
        ("self.blocks(x)", "self.blocks(x * 1.05)", "other outputs"),
        (".mean((2, 3))", "", "does not run"),
    ],
)
def test_an_edit_that_changes_the_model_is_refused(train_net, old, new, message):
    folder = train_net()
    Path("net.py").write_text(NET.replace(old, new))
    with pytest.raises(WidthtuneError, match=message):
        widthtune.load(folder)


def test_an_edit_that_changes_only_the_rounding_is_not(train_net):
    folder, batch = train_net(), torch.randn(4, 3, 8, 8)
    expected = widthtune.load(folder).model(batch)
    Path("net.py").write_text(NET.replace("blocks(x)", "blocks(x * 3.3 / 3.3 + 1e-6)"))
    with torch.autocast("cpu"), torch.inference_mode():
        model = widthtune.load(folder).model
    torch.testing.assert_close(model(batch), expected, atol=1e-4, rtol=0)


def test_an_edit_to_an_imported_module_is_a_new_run(train_net):
    first = train_net()
    assert train_net() == first
    Path("wt_parts.py").write_text("from torch import tanh as act")
    assert train_net() != first
    with pytest.raises(WidthtuneError, match="other outputs"):
        widthtune.load(first)


def test_a_model_that_is_random_in_evaluation_matches_itself():
    class Sampling(nn.Linear):
        def forward(self, x):
            return nn.functional.dropout(super().forward(x.flatten(1)))

    model = Sampling(3 * 64, 5)
    assert Reference.of(model, (2, 3, 8, 8)).matches(model)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda model: model[:9] + model[12:], "spare tensors"),
        (lambda model: model.append(nn.Tanh()), "only one of the two has the modules 16"),
    ],
)
def test_format_1_refuses_another_layout(edit, message):
    with pytest.raises(WidthtuneError, match=message):
        widthtune.load(STORED, lambda num_classes: edit(tiny(num_classes)))


@pytest.mark.parametrize("name", [saved.WEIGHTS, saved.REFERENCE])
def test_a_damaged_file_is_named(train_net, name):
    (folder := train_net()).joinpath(name).write_bytes(b"")
    with pytest.raises(WidthtuneError, match=f"{name} is damaged"):
        widthtune.load(folder)


def googlenet(pretrained=False):
    weights = {"weights": "DEFAULT"} if pretrained else {"init_weights": False}
    return torchvision.models.googlenet(**weights)


def stand_in_for_download(monkeypatch, name):
    weights = torchvision.models.get_model(name, init_weights=False).state_dict()
    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *_, **__: weights)


@pytest.mark.parametrize("model", ["torchvision/googlenet", googlenet])
def test_a_fine_tuned_googlenet_loads_as_it_was(tmp_path, monkeypatch, model):
    stand_in_for_download(monkeypatch, "googlenet")
    kept, save = [], full.save
    monkeypatch.setattr(full, "save", lambda *what: (kept.append(what[1]), save(*what)))
    data = write_classes(tmp_path / "few", ["a", "b"], count=2)
    folder = widthtune.train(model, data, 1, 32, pretrained=True, epochs=1, batch_size=2).directory
    if isinstance(model, str):
        monkeypatch.delattr(torchvision.models.WeightsEnum, "get_state_dict")
    batch = torch.randn(1, 3, 32, 32)
    for _ in range(2):
        loaded = widthtune.load(folder, model).model
        assert loaded.transform_input and torch.equal(loaded(batch), kept[0].eval()(batch))
        (folder / saved.REFERENCE).unlink(missing_ok=True)  # as in format 1


def test_inception_is_laid_out_without_its_weights_as_with_them(monkeypatch):
    stand_in_for_download(monkeypatch, "inception_v3")
    family = find_architecture("torchvision/inception_v3", pretrained=True)
    theirs, ours = (family.build(299, None, fetch) for fetch in (True, False))
    assert ours.transform_input and theirs.transform_input and repr(ours) == repr(theirs)


def test_a_timm_instance_is_fine_tuned_on_its_own_normalisation(colours):
    model = widthtune.create_model("test_vit", resolution=32, num_classes=3)
    preprocess = widthtune.train(model, colours, 1, 32, pretrained=True, epochs=1).preprocess
    assert preprocess.mean == preprocess.std == (0.5, 0.5, 0.5)
