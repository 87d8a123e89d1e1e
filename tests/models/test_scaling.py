import copy

import pytest
import timm
import torch
import torchvision
from torch import nn

from widthtune import SaturationTracker, WidthtuneError, create_model, scale_width
from widthtune.flow import main_output
from widthtune.models.cost import count_params

from samples import tiny

BATCH = 24  # more tokens than a doubled ViT has channels
SAMPLE = [
    *("resnet18", "resnext26ts", "mobilenetv3_small_050", "efficientnet_b0", "ghostnet_050"),
    *("convnext_atto", "regnetx_002", "resnest14d", "skresnet18", "test_nfnet", "dla46x_c"),
    *("vit_tiny_patch16_224", "vit_tiny_patch16_dinov3_qkvb", "mobilevit_xxs", "mobilevitv2_050"),
    *("pvt_v2_b0", "xcit_nano_12_p16_224", "efficientvit_b0", "repghostnet_050", "test_coatnet"),
    *("torchvision/shufflenet_v2_x0_5", "torchvision/squeezenet1_1", "torchvision/googlenet"),
]


def shapes(model):
    return {name: tensor.shape for name, tensor in model.state_dict().items()}


@pytest.mark.parametrize("name", SAMPLE)
def test_a_sample_of_families(name):
    stock = count_params(create_model(name, 1, 64, 10))
    for width in (0.5, 2):
        model = create_model(name, width, 64, 10)
        with SaturationTracker(model) as tracker:
            logits = main_output(model(torch.randn(BATCH, 3, 64, 64)))
        logits.square().sum().backward()
        assert logits.shape == (BATCH, 10) and logits.isfinite().all()
        assert 0 < tracker.profile().mean <= 1
        assert count_params(model) / stock == pytest.approx(width**2, rel=0.2)


@pytest.mark.parametrize(
    ("name", "width", "twin", "options"),
    [
        ("vit_tiny_patch16_224", 0.5, "vit_tiny_patch16_224", {"embed_dim": 96}),
        ("convnext_atto", 2, "convnext_atto", {"dims": (80, 160, 320, 640)}),
        ("mixer_s32_224", 0.25, "mixer_s32_224", {"embed_dim": 128}),
        ("swin_tiny_patch4_window7_224", 0.25, "swin_tiny_patch4_window7_224", {"embed_dim": 24}),
        ("test_resnet", 1, "test_resnet", {}),
    ],
)
def test_against_the_familys_own_constructor(name, width, twin, options):
    """The same shapes, the same spread of weights, and with the same weights the same function."""
    if name == "mixer_s32_224":
        theirs = timm.models.MlpMixer(patch_size=32, num_blocks=8, num_classes=10, **options)
    else:
        theirs = timm.create_model(twin, num_classes=10, **options)
    ours = create_model(name, width, num_classes=10)
    assert shapes(ours) == shapes(theirs)
    for (key, a), b in zip(ours.named_parameters(), theirs.parameters(), strict=True):
        if a.numel() > 2000:
            assert a.std().item() == pytest.approx(b.std().item(), rel=0.1), key
    for parameter in theirs.parameters():
        parameter.data += torch.randn_like(parameter) * 0.05
    ours.load_state_dict(theirs.state_dict())
    batch = torch.randn(2, 3, 224, 224)
    torch.testing.assert_close(ours.eval()(batch), theirs.eval()(batch))


def test_a_resnet_scales_stem_and_all_with_its_own_initialisation():
    model = create_model("resnet18", 0.25, num_classes=10)
    assert [model.conv1.out_channels, model.fc.in_features, model.num_features] == [16, 128, 128]
    assert [stage["num_chs"] for stage in model.feature_info] == [16, 16, 32, 64, 128]
    assert model.layer3[0].conv1.weight.std().item() == pytest.approx((2 / 64 / 9) ** 0.5, rel=0.03)
    assert model.conv1.weight.std().item() == pytest.approx((2 / 16 / 49) ** 0.5, rel=0.05)
    assert model.fc.weight.abs().max().item() == pytest.approx(128**-0.5, rel=0.02)
    assert not model.layer1[0].bn2.weight.any() and model.bn1.num_batches_tracked == 0


def test_the_heads_hidden_layers_scale():
    head = create_model("torchvision/vgg11", 0.125, 32, 10).classifier
    assert [head[n].weight.shape for n in (0, 3, 6)] == [(512, 64 * 49), (512, 512), (10, 512)]


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("resnet18", lambda: timm.create_model("resnet18")),
        ("torchvision/resnet18", torchvision.models.resnet18),
    ],
)
def test_width_one_is_the_librarys_model(name, build):
    torch.manual_seed(3)
    ours = create_model(name)
    torch.manual_seed(3)
    theirs = build()
    assert repr(ours) == repr(theirs)
    assert all(
        map(torch.equal, ours.state_dict().values(), theirs.state_dict().values(), strict=True)
    )


class Tangled(nn.Module):
    """Concatenation, a shuffle, groups, GroupNorm, squeeze-excite and attention, by hand."""

    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Conv2d(3, 24, 3, padding=1), nn.Conv2d(3, 40, 1)
        self.grouped, self.norm = nn.Conv2d(64, 64, 3, 2, 1, groups=4), nn.GroupNorm(32, 64)
        self.squeeze, self.excite = nn.Linear(64, 16), nn.Linear(16, 64)
        self.attention = nn.MultiheadAttention(64, 4, batch_first=True)
        self.gain, self.out = nn.Parameter(torch.full((64,), 0.5)), nn.Linear(64, 5)

    def forward(self, x):
        x = torch.cat([self.a(x), self.b(x)], 1)
        n, c, h, w = x.shape
        x = self.norm(self.grouped(x.view(n, 2, c // 2, h, w).transpose(1, 2).reshape(n, c, h, w)))
        x = x * self.excite(self.squeeze(x.mean((2, 3))).relu()).sigmoid()[:, :, None, None]
        x = x.flatten(2).transpose(1, 2)
        return self.out((x + self.gain * self.attention(x, x, x)[0]).mean(1))


@pytest.mark.parametrize("width", [0.125, 0.25, 0.3, 0.5, 0.75, 1.5, 2, 4])
def test_the_users_couplings_hold_and_their_instance_is_untouched(width):
    model, batch = Tangled().eval(), torch.randn(1, 3, 8, 8)
    before = copy.deepcopy(model)
    scaled = scale_width(model, width, batch)
    scaled(batch).sum().backward()
    assert all(parameter.grad is not None for parameter in scaled.parameters())
    assert scaled.grouped.out_channels == pytest.approx(64 * width, rel=0.2)
    assert scaled.out.out_features == 5 and (scaled.gain == 0.5).all()
    assert repr(model) == repr(before) and not model.training
    assert all(
        map(torch.equal, model.state_dict().values(), before.state_dict().values(), strict=True)
    )


def test_a_trained_model_comes_back_fresh():
    model = tiny()
    for tensor in model.state_dict().values():
        tensor += 3 + (torch.randn_like(tensor) if tensor.is_floating_point() else 0)
    scaled = scale_width(model, 1, torch.randn(1, 3, 32, 32))
    assert scaled[3].weight.abs().max() <= (16 * 9) ** -0.5
    assert (scaled[1].weight == 1).all() and not scaled[1].running_mean.any()
    assert scaled[1].num_batches_tracked == 0


class Rigid(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.out = nn.Conv2d(3, 16, 3), nn.Linear(16 * 36, 10)

    def forward(self, x):
        return self.out(self.conv(x).view(-1, 16 * 36))


class Tabled(Rigid):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.randn(16, 1, 1))

    def forward(self, x):
        return self.out((self.conv(x) + self.table).flatten(1))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Sequential(nn.Identity(), Rigid()), "layer 1 has a size written into its code"),
        (Tabled(), "layer conv shares its channels with a table"),
        (
            nn.Sequential(nn.Conv2d(3, 8, 1), nn.Conv2d(8, 8, 3, groups=8)),
            "layer 0 .* model's output",
        ),
        (nn.Conv2d(3, 8, 1), "no hidden"),
        (nn.Linear(5, 5), "does not run on an input of shape"),
    ],
)
def test_refusals_name_the_layer_and_the_reason(model, message):
    with pytest.raises(WidthtuneError, match=message):
        scale_width(model, 0.5, torch.randn(2, 3, 8, 8))


@pytest.mark.parametrize("width", [0, -1, 64, float("nan"), "half"])
def test_bad_widths(width):
    with pytest.raises(WidthtuneError, match="A width is a multiple"):
        create_model("resnet18", width)
