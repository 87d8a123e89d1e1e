import pytest
import torch
from torch import nn

from widthtune import WidthtuneError, create_model, list_models, receptive_fields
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
