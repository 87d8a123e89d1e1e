import copy
import itertools
import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from widthtune import WidthtuneError, create_model, scale_width
from widthtune.models.narrowing.narrow import NotRefitted, narrow
from widthtune.models.narrowing.sample import MOST_INPUTS

pytestmark = pytest.mark.filterwarnings("error::widthtune.models.narrowing.narrow.NotRefitted")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def images(count, side=8, channels=3):
    """Smooth, as photographs are, so that channels have something in common."""
    return functional.interpolate(torch.randn(count, channels, 3, 3), side, mode="bilinear")


def small():
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, bias=False), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, 2, 2, 2), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 4)),
    ).eval()


def shapes(model):
    return {name: tensor.shape for name, tensor in model.state_dict().items()}


def same(one, other):
    return all(
        map(torch.equal, one.state_dict().values(), other.state_dict().values(), strict=True)
    )


@torch.no_grad()
def unexplained(model, wide, batch):
    expected = wide(batch)
    return float(
        (model(batch) - expected).square().sum() / (expected - expected.mean(0)).square().sum()
    )


def test_it_predicts_like_the_wide_model_where_slicing_does_not():
    wide, unseen = small(), images(64)
    sliced = scale_width(wide, 0.5, unseen).eval()
    for new, old in zip(sliced.state_dict().values(), wide.state_dict().values(), strict=True):
        new.copy_(old[tuple(map(slice, new.shape))])
    assert unexplained(narrow(wide, 0.5, [images(256)]), wide, unseen) < 0.25
    assert unexplained(sliced, wide, unseen) > 0.5


def test_the_channels_that_matter_are_kept_whatever_their_scale():
    wide = nn.Sequential(nn.Linear(16, 16, bias=False), nn.ReLU(), nn.Linear(16, 3))
    used = torch.randperm(16)[:8]
    with torch.no_grad():
        wide[0].weight.copy_(torch.eye(16))[used] /= 100
        wide[2].weight.mul_(1e-3)[:, used] *= 1e5
    model = narrow(wide, 0.5, [torch.randn(256, 16)])
    assert model[0].weight.argmax(1).tolist() == sorted(used.tolist())


def test_filters_keep_their_length_and_training_mode_agrees():
    wide, batch = small(), images(256)
    model = narrow(wide, 0.5, [batch])
    lengths = [part[3].weight.flatten(1).norm(dim=1) for part in (model, wide)]
    assert (lengths[0][:, None] - lengths[1]).abs().min(1).values.max() < 1e-5
    assert unexplained(copy.deepcopy(model).train(), model, batch) < 0.01


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("test_resnet", {"cut": "layer3"}),
        ("test_efficientnet", {"channels": 1}),
        ("test_convnext", {}),
        ("test_vit", {"cut": "blocks.2"}),
    ],
)
def test_library_models(name, options):
    wide = create_model(name, 1, 32, 10, **options).eval()
    batch = images(64, 32, options.get("channels", 3))
    model = narrow(wide, 0.5, [batch])
    assert shapes(model) == shapes(create_model(name, 0.5, 32, 10, **options))
    assert unexplained(model, wide, batch) < 0.7
    model.train()(batch).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_rotary_frequencies_are_those_that_a_reloaded_model_has():
    wide = create_model("vit_tiny_patch16_dinov3_qkvb", 1, 32, 10).eval()
    del wide.blocks[1:]
    with pytest.warns(NotRefitted, match="weights: blocks.0.attn. Expect"):
        model = narrow(wide, 0.5, [batch := images(8, 32)])
    reloaded = scale_width(wide, 0.5, batch).eval()
    reloaded.load_state_dict(model.state_dict())
    torch.testing.assert_close(reloaded(batch), model(batch))


def test_the_module_its_modes_and_the_random_state_are_left_alone():
    wide, batch = (
        small().train().double().to(memory_format=torch.channels_last),
        images(32).double(),
    )
    wide[1].eval(), wide[0].requires_grad_(False)
    before, state = copy.deepcopy(wide), torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        model = narrow(wide, 0.5, DataLoader(TensorDataset(batch), 8, shuffle=True))
    assert same(wide, before) and torch.equal(state, torch.get_rng_state())
    for part in (wide, model):
        assert part.training and not part[1].training
        assert not part[0].weight.requires_grad and part[3].weight.requires_grad
    model(batch).sum().backward()
    assert model[3].weight.grad.dtype == torch.float64


def test_width_one_is_a_copy():
    wide = small()
    model = narrow(wide, 1, [images(2)])
    assert same(model, wide) and model[0].weight is not wide[0].weight


def test_batches_of_any_kind_give_the_same_model():
    wide, batch = small(), images(32)
    labels = torch.zeros(32)
    expected = narrow(wide, 0.5, [batch])
    for batches in (
        batch,
        [(batch, labels)],
        iter([batch[:0], batch, images(4, side=12)]),
        [{"label": labels, "image": batch}],
    ):
        assert same(narrow(wide, 0.5, batches), expected)


def test_an_endless_stream_is_read_only_so_far():
    read = itertools.count()
    narrow(small(), 0.5, (images(32) for _ in read))
    assert next(read) == MOST_INPUTS // 32


@pytest.mark.parametrize("loader", [False, True])
def test_data_that_is_sorted_by_class_is_sampled_throughout(loader):
    wide = small()
    data = torch.cat([images(2 * MOST_INPUTS) + 2, images(2 * MOST_INPUTS) - 2])
    model = narrow(wide, 0.5, DataLoader(TensorDataset(data), 32) if loader else data.split(32))
    assert unexplained(model, wide, data) < 0.05


def test_one_image_is_enough_to_run():
    model = narrow(small(), 0.25, [images(1)])
    assert model(images(4)).isfinite().all()


class Odd(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.first, self.middle, self.out = nn.Conv2d(3, 16, 3), middle, nn.Conv2d(16, 4, 1)

    def forward(self, x):
        return self.out(self.middle(self.first(x).relu()))


class Running(nn.Module):
    def forward(self, x):
        return x.cumsum(1)


class Twice(nn.Conv2d):
    def forward(self, x):
        return super().forward(super().forward(x).relu())


class HeadByHead(nn.Module):
    def forward(self, x):
        heads = x.flatten(2).unflatten(1, (2, -1)).transpose(0, 1).flatten(0, 1)
        heads = heads @ (heads.mT @ heads).softmax(1)
        return heads.unflatten(0, (2, -1)).transpose(0, 1).reshape(x.shape)


class Auxiliary(Odd):
    def forward(self, x):
        x = self.first(x)
        return (self.out(x), self.middle(x)) if self.training else self.out(x)


@pytest.mark.parametrize(
    "build",
    [
        lambda: Odd(nn.utils.parametrizations.weight_norm(nn.Conv2d(16, 16, 1))),
        lambda: Odd(Running()),
        lambda: Odd(HeadByHead()),
        lambda: Odd(Twice(16, 16, 1)),
        lambda: Auxiliary(nn.Conv2d(16, 4, 1)),
    ],
)
def test_what_cannot_be_refitted_is_named_once(build):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = narrow(build().eval(), 0.5, [images(16)])
    (warning,) = caught
    assert warning.category is NotRefitted and warning.filename == __file__
    assert "weights: middle. Expect" in str(warning.message)
    assert model(images(2)).shape == (2, 4, 6, 6)


@pytest.mark.parametrize(
    ("width", "batches", "message"),
    [
        (2, [images(2)], "can't widen .* use scale_width"),
        (0, [images(2)], "A width is a multiple"),
        (0.5, [], "is empty"),
        (0.5, None, "is a NoneType. Pass a DataLoader"),
        (0.5, "images/", "A batch is a str"),
        (0.5, [images(2, channels=1)], "does not run on an input of shape"),
        (0.5, [images(2) * torch.nan], "NaN or infinite"),
    ],
)
def test_refusals(width, batches, message):
    with pytest.raises(WidthtuneError, match=message):
        narrow(small(), width, batches)


def test_a_model_that_has_diverged_is_refused():
    wide = small()
    wide[3].weight.data[0] = torch.nan
    with pytest.raises(WidthtuneError, match="weight holds NaN"):
        narrow(wide, 0.5, [images(8)])
