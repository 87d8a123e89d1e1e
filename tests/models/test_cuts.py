import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional

import widthtune
from widthtune import WidthtuneError, create_model
from widthtune.models.classifier import zero_classifier
from widthtune.models.cost import count_params
from widthtune.models.cuts import cut_after
from widthtune.models.stages import find_cuts, kept_layers

from samples import CLASSES, TINY, picture, tiny


class Net(nn.Module):
    def __init__(self, num_classes=3, dropout=False):
        super().__init__()
        self.a, self.b = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 16, 3, padding=1)
        self.c, self.d = nn.Conv2d(16, 16, 3, padding=1), nn.Conv2d(16, 32, 3, padding=1)
        self.relu, self.fc, self.dropout = nn.ReLU(), nn.Linear(32, num_classes), dropout
        self.register_buffer("gain", torch.tensor(2.0))

    def forward(self, x, features=False):
        x = functional.max_pool2d(self.relu(self.a(x * self.gain)), 2)
        if self.dropout:
            x = functional.dropout(x, 0.1, self.training)
        x = functional.max_pool2d(self.relu(self.c(self.relu(self.b(x)))), 2)
        x = self.relu(self.d(x)).mean((2, 3))
        return x if features else self.fc(x)


@pytest.mark.parametrize(
    ("name", "cuts"),
    [
        ("resnet18", ["layer3", "layer2"]),
        ("efficientnet_b0", ["blocks.4", "blocks.2"]),
        ("convnext_atto", ["stages.2", "stages.1"]),
        ("vit_tiny_patch16_224", ["blocks.8", "blocks.5", "blocks.2"]),
        ("torchvision/shufflenet_v2_x0_5", ["stage3", "stage2"]),
        ("torchvision/swin_t", ["features.5", "features.3"]),
        (Net, ["c"]),
    ],
)
def test_stage_ends_are_found_and_each_gives_a_smaller_classifier(name, cuts):
    model, example = create_model(name, 0.25, 224, 5), torch.randn(1, 3, 224, 224)
    assert find_cuts(model, example) == cuts
    sizes = [count_params(model)]
    for cut in cuts:
        network = cut_after(model, cut, example, 5)
        sizes.append(count_params(network))
    assert sizes == sorted(set(sizes), reverse=True)
    network(torch.randn(2, 3, 224, 224)).square().sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())


def test_a_cut_resnet_is_its_first_stages_pooled():
    network = create_model("resnet18", 1, 64, 10, cut="layer2").eval()
    stock, batch = create_model("resnet18").eval(), torch.randn(2, 3, 64, 64)
    stock.load_state_dict(network.state_dict(), strict=False)
    features = stock.forward_intermediates(batch, [2], intermediates_only=True)[0]
    torch.testing.assert_close(network(batch), network.classifier(features.mean((2, 3))))
    kept = (
        p.numel()
        for name, p in stock.named_parameters()
        if not name.startswith(("layer3", "layer4", "fc"))
    )
    assert count_params(network) == sum(kept) + 129 * 10


@pytest.mark.parametrize(("name", "cut"), [(Net, "c"), ("test_vit", "blocks.2")])
def test_a_cut_model_is_plain(name, cut):
    network, batch = create_model(name, 0.5, 32, 3, cut=cut).eval(), torch.randn(2, 3, 32, 32)
    stored = pickle.dumps(network)
    assert b"widthtune" not in stored
    exported = torch.export.export(network, (batch,)).module()
    for twin in (pickle.loads(stored), copy.deepcopy(network), exported):
        torch.testing.assert_close(twin(batch), network(batch))


def test_a_branch_on_the_inputs_size_is_kept_to():
    class Sized(Net):
        def forward(self, x):
            return super().forward(x if x.shape[-1] <= 32 else functional.avg_pool2d(x, 2))

    network = create_model(Sized, 1, 32, 3, cut="c")
    assert network(torch.randn(5, 3, 16, 16)).shape == (5, 3)
    with pytest.raises(AssertionError, match="another size"):
        network(torch.randn(5, 3, 64, 64))


def test_the_layers_before_a_cut_have_the_profiles_names():
    model, batch = Net(), torch.randn(8, 3, 32, 32)
    with widthtune.SaturationTracker(
        network := cut_after(model, "c", batch, 3), every_layer=True
    ) as tracker:
        network(batch)
    assert {layer.name for layer in tracker.profile().layers} == {"a", "b", "c"}
    assert kept_layers(model, batch, ["c"]) == {"c": {"a", "b", "c"}}


@pytest.mark.parametrize(
    ("model", "cut", "message"),
    [
        ("resnet18", "layer33", "Did you mean layer3"),
        (Net, "relu", "called more than once"),
        (lambda: Net(dropout=True), "c", "differs in training"),
        (Net, 3, "a module's name"),
    ],
)
def test_cuts_that_cannot_be_made(model, cut, message):
    with pytest.raises(WidthtuneError, match=message):
        create_model(model, 1, 32, 3, cut=cut)


def test_a_cut_model_trains_saves_and_loads(colours):
    trained = widthtune.train(TINY, colours, 0.5, 16, cut="8", epochs=20)
    network, preprocess, classes = widthtune.load(trained.directory)
    batch = torch.stack([preprocess(picture(7, channel)) for channel in (2, 1, 0)])
    assert classes == CLASSES and network(batch).argmax(1).tolist() == [0, 1, 2]
    assert count_params(network) == trained.params < count_params(create_model(TINY, 0.5, 16, 3))
    assert [trained.to_dict()[key] for key in ("model", "cut", "input")] == [TINY, "8", [16, 16]]


@pytest.mark.parametrize("cut", [None, "8"])
def test_a_new_classifier_on_pretrained_weights_starts_at_zero(cut):
    model, batch = tiny(1000).eval(), torch.randn(2, 3, 16, 16)
    network = create_model(model, 1, 16, 3, cut=cut, pretrained=True)
    assert not network(batch).any() and torch.equal(
        network.get_submodule("0").weight, model[0].weight
    )
    assert torch.equal(
        create_model(model, 1, 16, 1000, pretrained=True).eval()(batch), model(batch)
    )


def test_a_zeroed_classifier_before_a_relu_still_learns():
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.Conv2d(8, 3, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )
    zero_classifier(model, batch := torch.randn(3, 3, 8, 8), 3)
    functional.cross_entropy(model(batch), torch.arange(3)).backward()
    assert not model[1].weight.any() and model[1].weight.grad.any()
