import numpy as np
import pytest
import timm
import torch
from torch import nn

from widthtune.data.batches import Batches
from widthtune.data.images import prepare
from widthtune.data.opening import open_source
from widthtune.training import fine_tuning
from widthtune.training.loop import Trainer
from widthtune.training.recipe import RATE_PER_WEIGHT, Recipe, peak_rate, rate_per_weight
from widthtune.training.ridge import Ridge


@pytest.mark.parametrize("columns", [5, 40])
def test_left_out_values_are_those_of_fits_without_the_row(columns):
    rng = np.random.default_rng(0)
    x, y, weights = rng.normal(size=(20, columns)), rng.normal(size=(20, 2)), rng.uniform(1, 3, 20)
    ridge = Ridge(*map(torch.from_numpy, (x, y, weights)))
    spread = x.std(0, ddof=1)
    design = np.column_stack([x / (spread + 0.3 * spread.mean()), np.ones(20)])

    def fitted(share):
        penalty = np.diag([0.1] * columns + [0])
        return design @ np.linalg.solve(design.T * share @ design + penalty, design.T * share @ y)

    share = weights / weights.sum()
    held = [fitted(share * (np.arange(20) != row))[row] for row in range(20)]
    np.testing.assert_allclose(ridge.left_out(0.1), held, atol=1e-8)
    np.testing.assert_allclose(ridge.linear(0.1)(torch.from_numpy(x)), fitted(share), atol=1e-4)


def trainer_of(data, model):
    images = prepare(open_source(data), 16)
    preprocess = images.preprocess(16, images.mean, images.std, 3)
    trainer = Trainer(model, Batches(images, preprocess, torch.device("cpu")), Recipe(0, 0), 0)
    trainer.bfloat16 = False
    return trainer


def small():
    torch.manual_seed(0)
    body = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*body, nn.Linear(8, 3))


def test_the_classifier_is_right_before_the_first_step(colours):
    trainer = trainer_of(colours, small())
    assert trainer.score().accuracy < 0.7
    fine_tuning.fit_classifier(trainer)
    assert trainer.score().accuracy == 1


def test_with_adopted_statistics_training_starts_from_what_the_weights_computed(colours):
    model = small()
    model[1].running_mean += 1
    model[1].running_var *= 9
    trainer = trainer_of(colours, model)
    train = trainer.batches.images.train.shuffled(64)
    batch = next(trainer.batches.plain(train, 64))
    before = model.eval()(batch)
    fine_tuning.adopt_statistics(trainer)
    torch.testing.assert_close(model.eval()(batch), before, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(model.train()(batch), before, atol=0.03, rtol=0)


def test_the_sample_misses_no_small_class(colours, monkeypatch):
    monkeypatch.setattr(fine_tuning, "FITTED_IMAGES", (6, 1, 100))
    sample = fine_tuning.fitting_sample(prepare(open_source(colours), 16))
    assert np.bincount(sample.labels).tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("name", "fixed"), [("resnet18", {"conv1", "bn1", "layer1"}), ("test_vit", set())]
)
def test_only_layers_on_large_maps_are_fixed(name, fixed):
    model = timm.create_model(name)
    fine_tuning.fix_first_layers(model, torch.zeros(2, 3, 160, 160))
    assert {k.split(".")[0] for k, p in model.named_parameters() if not p.requires_grad} == fixed


@pytest.mark.parametrize("name", ["mobilenetv3_small_100", "convnext_atto", "regnety_002"])
def test_no_gradient_goes_back_through_the_fixed_layers(name):
    model, example, tracked = timm.create_model(name), torch.zeros(2, 3, 64, 64), []
    fine_tuning.fix_first_layers(model, example)
    for part in model.modules():
        if isinstance(part, nn.Conv2d) and not part.weight.requires_grad:
            part.register_forward_hook(lambda _, given, output: tracked.append(output.grad_fn))
    model(example)
    assert tracked and not any(tracked)


def test_a_network_that_keeps_its_maps_large_still_learns():
    model = nn.Sequential(*(nn.Conv2d(3, 3, 3, padding=1) for _ in range(8)))
    fine_tuning.fix_first_layers(model, torch.zeros(2, 3, 8, 8))
    assert [layer.weight.requires_grad for layer in model] == [False] * 2 + [True] * 6


@pytest.mark.parametrize(
    ("name", "share"), [("test_resnet", 1), ("test_convnext", 1), ("test_vit", 0.5)]
)
def test_transformers_take_half_the_rate(name, share):
    assert rate_per_weight(timm.create_model(name)) == share * RATE_PER_WEIGHT


@pytest.mark.parametrize("size", [0.01, 0.25])
def test_the_rate_follows_the_size_of_the_weights(size):
    model = nn.Sequential(*(nn.Conv2d(4, 4, 1) for _ in range(4)))
    for layer, value in zip(model, (size, -size, 50, 0), strict=True):
        nn.init.constant_(layer.weight, value)
    assert peak_rate(model, True, True) == pytest.approx(RATE_PER_WEIGHT * size)
