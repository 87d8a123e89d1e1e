import copy
import math
import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.utils.checkpoint import checkpoint

from widthtune import SaturationTracker, WidthtuneError, create_model
from widthtune.saturation.sampling import Sampler

from samples import tiny


def reference(output, axis):
    """The rule as written, on NumPy's covariance in float64."""
    rows = np.moveaxis(output.detach().double().numpy(), axis, -1).reshape(-1, output.shape[axis])
    values = np.linalg.eigvalsh(np.cov(rows.T))[::-1]
    shares = values.cumsum() / values.sum()
    count = int((shares <= 0.99).sum())
    return count + (count == 0 or 0.99 - shares[count - 1] > 0.02)


def track(model, *batches, **options):
    with SaturationTracker(model, **options) as tracker:
        for batch in batches:
            model(batch)
    return tracker.profile()


def reasons(profile):
    return {skipped.name: skipped.reason for skipped in profile.skipped}


@pytest.mark.parametrize(
    ("kind", "shape", "axis"),
    [
        (lambda a, b: nn.Conv1d(a, b, 3), (8, 3, 50), 1),
        (lambda a, b: nn.Conv2d(a, b, 2), (8, 3, 12, 12), 1),
        (lambda a, b: nn.Conv3d(a, b, 2), (4, 3, 6, 6, 6), 1),
        (lambda a, b: nn.Conv2d(a, b, 2), (3, 24, 24), 0),
        (nn.Linear, (400, 3), -1),
        (nn.Linear, (8, 50, 3), -1),
        (nn.Linear, (8, 7, 7, 3), -1),
    ],
)
def test_each_layers_own_axis_from_before_an_in_place_relu(kind, shape, axis):
    model, batch = (
        nn.Sequential(kind(3, 32), nn.ReLU(inplace=True), kind(32, 2)),
        torch.randn(shape),
    )
    (layer,) = track(model, batch).layers
    assert (layer.name, layer.width, layer.dimension) == ("0", 32, reference(model[0](batch), axis))


def test_sampling_is_within_a_dimension_of_exact():
    model, batches = tiny().eval(), torch.randn(20, 32, 3, 64, 64)
    sampled, exact = track(model, *batches), track(model, *batches, exact=True)
    assert exact.layers[0].dimension == reference(model[0](batches.flatten(0, 1)), 1)
    for ours, true in zip(sampled.layers, exact.layers, strict=True):
        assert abs(ours.dimension - true.dimension) <= 1


@pytest.mark.parametrize("batches", [1, 10, 300])
def test_sampling_a_wide_expansion_is_within_a_hundredth_after_any_number_of_batches(batches):
    model = nn.Sequential(nn.Linear(64, 512), nn.Linear(512, 2))
    tokens = torch.randn(batches, 4, 3000 // batches, 64) * torch.linspace(1, 0.2, 64)
    (layer,) = track(model, *tokens).layers
    assert abs(layer.dimension - reference(model[0](tokens.flatten(0, 1)), -1)) <= 0.01 * 512


@pytest.mark.parametrize("decay", [0.5, 1, 1.5])
@pytest.mark.parametrize("batches", [1, 20])
def test_sampling_does_not_read_low_on_a_slowly_falling_spectrum(decay, batches):
    model = nn.Sequential(nn.Linear(256, 256), nn.Linear(256, 2))
    nn.init.eye_(model[0].weight)
    tokens = torch.randn(batches, 4, 10_000 // batches, 256) * torch.arange(1, 257) ** (-decay / 2)
    (layer,) = track(model, *tokens).layers
    assert abs(layer.dimension - reference(tokens, -1)) <= 0.01 * 256


@pytest.mark.parametrize("seed", range(8))
def test_a_sample_takes_in_every_image_and_every_place_evenly(seed):
    images, places = np.random.default_rng(seed).integers((32, 100), (128, 300)).tolist()
    numbered = torch.cartesian_prod(torch.arange(images), torch.arange(places))
    rows = Sampler(nn.Identity()).rows("", numbered.view(images, places, 2), images * places)
    assert len(rows.unique(dim=0)) == len(rows) < images * places
    by_image, by_place = rows[:, 0].bincount(), rows[:, 1].bincount()
    assert np.ptp(by_place.numpy()) <= 1
    assert by_image.tolist() == pytest.approx([len(rows) / images] * images, rel=0.5)


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared, self.out = nn.Linear(16, 16), nn.Linear(16, 2)

    def forward(self, x):
        x = self.shared(x)
        x += 1
        return self.out(self.shared(x[:, :1].expand(-1, 16)))


def test_each_call_is_a_layer():
    profile = track(Twice(), *torch.randn(2, 200, 16))
    assert [layer.name for layer in profile.layers] == ["shared", "shared#2"]
    assert profile.layers[0].dimension > 8 > profile.layers[1].dimension == 1


@pytest.mark.parametrize("side", [32, 96])
@pytest.mark.parametrize(
    ("name", "counted", "others"),
    [
        ("resnet18", 17, {"shortcut": 3}),
        ("resnet18d", 19, {"shortcut": 3}),
        ("seresnet18", 17, {"shortcut": 3, "gate": 16}),
        ("torchvision/vgg11", 8, {"classifier head": 2}),
        ("torchvision/mobilenet_v3_small", 34, {"gate": 18, "classifier head": 1}),
        ("torchvision/googlenet", 57, {"off the main path": 6}),
        ("convnext_atto", 40, {}),
        ("vit_tiny_patch16_224", 49, {}),
    ],
)
def test_which_layers_count(name, counted, others, side):
    model = create_model(name, 0.125, side, 10)
    with SaturationTracker(model) as tracker:
        model(torch.randn(2, 3, side, side))
    assert Counter(tracker.roles.values()) == {None: counted, "output layer": 1, **others}


def test_every_layer_takes_in_shortcuts():
    model = create_model("resnet18", 0.125, 64, 10)
    assert len(track(model, torch.randn(32, 3, 64, 64), every_layer=True).layers) == 20


def test_attention_is_measured_at_its_output():
    block = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    model, batch = nn.Sequential(block, nn.Linear(16, 2)).eval(), torch.randn(40, 10, 16)
    with torch.no_grad():
        layers = track(model, batch).layers
    assert [layer.name for layer in layers] == ["0.self_attn", "0.linear1", "0.linear2"]
    assert layers[0].dimension == reference(block.self_attn(batch, batch, batch)[0], -1)
    assert torch.backends.mha.get_fastpath_enabled()


@pytest.mark.parametrize(("dtype", "bias"), [(torch.bfloat16, 0), (torch.float16, 0), (None, 1e4)])
def test_low_precision_and_a_far_mean(dtype, bias):
    model, batch = nn.Sequential(nn.Linear(12, 64), nn.Linear(64, 2)), torch.randn(4000, 12)
    nn.init.constant_(model[0].bias, bias)
    expected = reference(copy.deepcopy(model[0]).double()(batch.double()), -1)
    with torch.autocast("cpu", dtype, enabled=dtype is not None):
        assert track(model, *batch.split(500)).layers[0].dimension == expected


def test_layers_without_a_figure_say_why():
    model = nn.Sequential(nn.Linear(8, 64), nn.Linear(64, 8), nn.Linear(8, 2))
    nn.init.zeros_(model[1].weight)
    profile = track(model, torch.randn(20, 8))
    assert reasons(profile) == {
        "0": "too few observations: 20 for 64 channels",
        "1": "constant output",
        "2": "output layer",
    }
    assert math.isnan(profile.mean)


def test_a_diverged_network_has_no_mean():
    model = tiny()
    model[6].weight.data[0] = torch.nan
    profile = track(model, torch.randn(64, 3, 32, 32))
    assert profile.diverged and math.isnan(profile.mean) and not profile.tails
    assert "diverged" in str(profile)


@pytest.mark.parametrize(
    "wrap", [nn.DataParallel, lambda model: torch.compile(model, backend="eager")]
)
def test_wrapped_models_read_the_same(wrap):
    model, batches = tiny().eval(), torch.randn(3, 32, 3, 32, 32)
    wrapped = wrap(model)
    wrapped(batches[0])  # compiled before the tracker came
    assert track(wrapped, *batches) == track(model, *batches)


def test_copies_and_pickles_hold_nothing_of_ours():
    model, batch = tiny().eval(), torch.randn(64, 3, 32, 32)
    with SaturationTracker(model) as tracker:
        model(batch)
        before, stored = tracker.profile(), pickle.dumps(model)
        copy.deepcopy(model)(batch * 0)
        assert tracker.profile() == before
    assert b"widthtune" not in stored + pickle.dumps(model)
    assert not nn.modules.module._global_forward_hooks


def test_training_is_bit_for_bit_the_same():
    def train(tracked):
        torch.manual_seed(0)
        model = tiny()
        optimizer = torch.optim.Adam(model.parameters())
        with SaturationTracker(model if tracked else tiny_elsewhere):
            for _ in range(3):
                optimizer.zero_grad()
                model(torch.randn(32, 3, 64, 64)).square().sum().backward()
                optimizer.step()
        grads = [parameter.grad for parameter in model.parameters()]
        return [*model.state_dict().values(), *grads, torch.get_rng_state()]

    tiny_elsewhere = tiny()
    assert all(map(torch.equal, train(True), train(False), strict=True))


def test_memory_does_not_grow_and_reset_keeps_a_history():
    model = tiny().eval()
    with SaturationTracker(model) as tracker:
        sizes = []
        for batches in (20, 200):
            for _ in range(batches):
                model(torch.randn(16, 3, 32, 32))
            sizes.append(len(pickle.dumps(tracker.moments())))
            profile = tracker.profile()
            tracker.reset()
    assert (
        max(sizes) < 4 * 2048 * (16 + 16 + 32 + 32) + 50_000
    )  # the rows that may wait, and the sums
    assert len(tracker.history) == 2 and tracker.history[1] == profile
    assert not tracker.profile().layers
    assert profile.metrics()["saturation/layers/0"] == profile.layers[0].saturation


def test_threads_lose_nothing():
    model, batches = tiny().eval(), torch.randn(16, 8, 3, 32, 32)
    with SaturationTracker(model, exact=True) as tracker, ThreadPoolExecutor(4) as pool:
        list(pool.map(model, batches))
    assert tracker.moments()["0"].count == 16 * 8 * 16 * 16
    assert tracker.profile() == track(model, *batches, exact=True)


def test_checkpointed_blocks_count_once():
    class Saving(Twice):
        def forward(self, x):
            return self.out(checkpoint(lambda x: self.shared(x).tanh(), x, use_reentrant=False))

    model = Saving()
    with SaturationTracker(model) as tracker:
        model(torch.randn(50, 16)).sum().backward()
    assert tracker.moments()["shared"].count == 50


def test_a_failed_pass_and_inference_mode_do_no_harm():
    model, batch = tiny().eval(), torch.randn(64, 3, 32, 32)
    with SaturationTracker(model) as tracker:
        with pytest.raises(RuntimeError):
            model(torch.randn(2, 5, 8, 8))
        with torch.inference_mode():
            model(batch)
        model(batch)
    assert len(tracker.profile().layers) == 4


def test_calling_forward_directly():
    model = tiny()
    with SaturationTracker(model) as tracker:
        model.forward(torch.randn(64, 3, 32, 32))
    assert [layer.name for layer in tracker.profile().layers] == ["0", "3", "6", "9"]


def test_a_bad_delta_is_refused():
    with pytest.raises(WidthtuneError, match="delta is 99"):
        SaturationTracker(tiny(), delta=99)


def test_the_forward_pass_never_reads_a_value():
    """Reading one would make a GPU wait. Fake tensors have none, and raise."""
    with FakeTensorMode():
        model = tiny()
        with SaturationTracker(model) as tracker:
            for _ in range(3):
                model(torch.empty(64, 3, 64, 64))
        assert tracker.moments()["0"].count > 2048  # enough to have been summed
