import hashlib
import importlib
import sys

import pytest
import timm
import torch
from torch import nn

from widthtune import WidthtuneError, create_model, list_models, receptive_fields
from widthtune.models.catalogue import find_family
from widthtune.models.cost import count_macs

from samples import tiny

OWN = """
from torch import nn

POOL = nn.AdaptiveAvgPool2d(1), nn.Flatten()

def sized(width=1.0, num_classes=2):
    hidden = round(10 * width) + 1
    return nn.Sequential(nn.Conv2d(3, hidden, 1), *POOL, nn.Linear(hidden, num_classes))

def counted(width=32):
    return nn.Sequential(nn.Conv2d(3, width, 1), *POOL, nn.Linear(width, 1000))

def nothing():
    pass
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "my net.py").write_text(OWN)
    return tmp_path / "my net.py"


def test_a_factory_that_takes_width_scales_itself(own):
    assert create_model(f"{own}:sized", 0.5, 16, 7)[3].weight.shape == (7, 6)


def test_a_width_in_channels_is_no_multiplier_and_the_classifier_is_fitted(own):
    assert create_model(f"{own}:counted", 0.5, 16, 7)[3].weight.shape == (7, 16)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resent18", "Did you mean resnet18"),
        ("torchvision/resnet19", "torchvision/resnet18"),
        ("resnet18.nope", "resnet18.a1_in1k"),
        ("missing.py:f", "There is no file"),
        ("{own}", "Name the function"),
        ("{own}:size", "It has: sized, counted"),
        ("{own}:nothing", "returned a NoneType"),
    ],
)
def test_wrong_names(own, name, message):
    with pytest.raises(WidthtuneError, match=message):
        create_model(name.format(own=own))


def test_fixed_sizes_are_built_for_the_resolution_and_too_small_ones_refused():
    assert create_model("torchvision/vit_b_32", 0.125, 64, 3)(torch.randn(1, 3, 64, 64)).shape == (
        1,
        3,
    )
    with pytest.raises(WidthtuneError, match="does not run at 32 px"):
        create_model("inception_v3", 1, 32)


def test_listing():
    assert {"resnet18", "torchvision/resnet18"} <= set(list_models("ResNet18"))
    assert all("vgg" in name for name in list_models("vgg*"))


@pytest.mark.parametrize(
    ("name", "smallest", "largest"),
    [
        ("torchvision/vgg16", 196, 196),
        ("resnet18", 139, 435),
        ("mobilenetv2_100", 163, 491),
        ("efficientnet_b0", 299, 851),
    ],
)
def test_receptive_fields_match_the_published_ones(name, smallest, largest):
    fields = receptive_fields(create_model(name, 0.125, 32), torch.randn(1, 3, 32, 32)).values()
    assert (max(f.smallest for f in fields), max(f.largest for f in fields)) == (smallest, largest)


@pytest.mark.parametrize("name", ["test_vit", "mixer_s32_224", "mobilevit_xxs"])
def test_only_convolutional_networks_have_receptive_fields(name):
    assert receptive_fields(create_model(name, 0.25, 64), torch.randn(1, 3, 64, 64)) == {}


def test_macs_by_hand():
    convolutions = 9 * (3 * 16 * 256 + 16 * 16 * 64 + 16 * 32 * 16 + 32 * 32 * 4)
    assert count_macs(tiny(), torch.randn(2, 3, 32, 32)) == convolutions + 320


def test_macs_include_attention():
    block = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    assert (
        count_macs(block, torch.randn(1, 10, 16)) == 10 * (4 * 16 * 16 + 2 * 16 * 32) + 2 * 100 * 16
    )


NET = """
from torch import nn
{line}
def build():
    return nn.Sequential(nn.Conv2d(3, 4, 1), act(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
"""


def write_net(folder, activation, line="from wt_blocks import act", neighbour="wt_blocks.py"):
    (folder / neighbour).parent.mkdir(parents=True, exist_ok=True)
    (folder / neighbour).write_text(f"from torch.nn import {activation} as act")
    (folder / "net.py").write_text(NET.format(line=line))
    return f"{folder}/net.py:build"


@pytest.mark.parametrize(
    ("line", "neighbour"),
    [
        ("from wt_blocks import act", "wt_blocks.py"),
        ("import wt_space.deep; act = wt_space.deep.act", "wt_space/deep.py"),
        ("from wt_package import act", "wt_package/inner.py"),
        ("import importlib; act = importlib.import_module('wt_late').act", "wt_late.py"),
        (
            "import sys; sys.path.append(__file__[:-6] + 'lib'); from wt_far import act",
            "lib/wt_far.py",
        ),
    ],
)
def test_an_edit_to_an_imported_module_is_another_model(tmp_path, monkeypatch, line, neighbour):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "wt_package").mkdir()
    (tmp_path / "wt_package/__init__.py").write_text("from .inner import act")
    before = find_family(write_net(tmp_path, "ReLU", line, neighbour))
    assert find_family(before.name).code == before.code
    after = find_family(write_net(tmp_path, "GELU", line, neighbour))
    assert after.code != before.code
    assert (type(before.build()[1]), type(after.build()[1])) == (nn.ReLU, nn.GELU)


def test_neighbours_of_one_name_are_kept_apart_and_the_callers_stays(tmp_path, monkeypatch):
    files = "from wt_same import act", "wt_same.py"
    names = [write_net(tmp_path / kind, kind, *files) for kind in ("ReLU", "GELU", "Tanh")]
    monkeypatch.syspath_prepend(tmp_path / "Tanh")
    callers = importlib.import_module("wt_same")
    built = [type(find_family(name).build()[1]) for name in names]
    assert built == [nn.ReLU, nn.GELU, nn.Tanh] and sys.modules["wt_same"] is callers


def test_a_lone_file_is_known_by_its_bytes_as_stored_searches_expect(own):
    assert find_family(f"{own}:sized").code == hashlib.sha256(own.read_bytes()).hexdigest()
    assert find_family("resnet18").code == ""


def small_vit(num_classes):
    return timm.create_model("test_vit", num_classes=num_classes)


@pytest.mark.parametrize(
    ("model", "side"),
    [
        ("torchvision/efficientnet_v2_l", 480),
        ("vit_base_patch16_384.augreg_in21k_ft_in1k", 384),
        (small_vit, 160),
        (small_vit(3), 160),
        (lambda: nn.Sequential(small_vit(8), nn.Linear(8, 3)), 160),
    ],
)
def test_pretrained_weights_bring_their_own_size_and_normalisation(model, side):
    family = find_family(model, pretrained=True)
    assert (family.resolution, family.normalisation) == (side, ((0.5,) * 3, (0.5,) * 3))


def test_a_factory_may_be_annotated_with_names_for_type_checkers_only(tmp_path):
    (file := tmp_path / "typed.py").write_text(
        "from torch import nn\n"
        "def net(num_classes: Count = 3) -> Network:\n"
        "    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, num_classes))"
    )
    assert find_family(f"{file}:net").build(num_classes=5)[-1].out_features == 5
