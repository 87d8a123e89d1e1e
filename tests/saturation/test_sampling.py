"""What the default tracker leaves out, against NumPy's figure from every observation."""

import pickle

import numpy as np
import pytest
import torch
from torch import nn

from widthtune import SaturationTracker
from widthtune.saturation.gram import gram
from widthtune.saturation.moments import Moments, dimension, dimension_from_half
from widthtune.saturation.sampling import Sampler


def passing_on(width):
    model = nn.Sequential(nn.Linear(width, width, bias=False), nn.Linear(width, 2))
    nn.init.eye_(model[0].weight)
    return model


def watch(model, batches, steps=True, **options):
    optimizer = torch.optim.SGD(model.parameters())
    with SaturationTracker(model, **options) as tracker, torch.no_grad():
        for batch in batches:
            model(batch)
            if steps:
                optimizer.step()
    return tracker


def assert_accurate(tracker, batches):
    (layer,) = tracker.profile().layers
    values = np.linalg.eigvalsh(np.cov(batches.flatten(0, -2).numpy().T))
    assert abs(layer.dimension - dimension(values, 0.99)) <= max(1, 0.01 * layer.width)


@pytest.mark.parametrize("width", [64, 300])
@pytest.mark.parametrize("change", ["grows", "shrinks", "turns", "alternates", "sorted"])
def test_training_steps_are_weighted_to_stand_for_all(change, width):
    batches = torch.randn(150, 8, 25, width) / torch.arange(1, width + 1)
    time = torch.linspace(0, 1, 150).view(-1, 1, 1, 1)
    if change in ("grows", "shrinks"):
        batches[..., width // 4 :] *= 2 * (time if change == "grows" else 1 - time)
    elif change == "turns":
        batches[100:] = batches[100:].flip(-1)
    elif change == "alternates":
        batches[1::2] = batches[1::2].flip(-1)
    else:
        batches += 0.1 * torch.randn(10, 1, 1, width).repeat_interleave(15, 0)
    assert_accurate(watch(passing_on(width), batches), batches)


@pytest.mark.parametrize("width", [128, 300])
@pytest.mark.parametrize(("training", "steps"), [(True, False), (False, True)])
def test_outside_training_a_class_of_one_batch_is_seen(training, steps, width):
    batches = torch.randn(100, 1, 1, width) + 0.05 * torch.randn(100, 8, 20, width)
    assert_accurate(watch(passing_on(width).train(training), batches, steps), batches)


def test_most_steps_are_passed_over_but_not_when_exact_or_after_a_reset():
    batches = torch.randn(400, 4, 8)
    assert watch(passing_on(8), batches, exact=True).moments()["0"].count == 1600
    tracker = watch(passing_on(8), batches)
    assert 400 < tracker.moments()["0"].count < 520
    tracker.reset()
    optimizer = torch.optim.SGD(tracker.model.parameters())
    with tracker:
        for batch in batches[:16]:
            tracker.model(batch)
            optimizer.step()
    assert tracker.moments()["0"].count == 64


def test_the_steps_taken_stand_for_every_stretch_of_training():
    sampler = Sampler(nn.Identity())
    weights = np.array([sampler.step_weight() for _ in range(2000)])
    assert np.abs((weights - 1).cumsum()).max() < 12
    assert np.diff(weights.nonzero()[0]).max() <= 5


def test_batches_cut_short_still_take_each_place_evenly():
    sampler = Sampler(nn.Identity())
    places = torch.arange(197.0).view(1, -1, 1).repeat(8, 1, 1)
    taken = torch.cat([sampler.rows("", places, 8 * 197)[:16] for _ in range(197)])
    assert taken.flatten().long().bincount().tolist() == [16] * 197


def test_a_budget_keeps_each_batchs_weight_in_bounded_memory():
    moments, sizes = Moments(4, budget=256), np.random.default_rng(0).integers(20, 200, 500)
    values = torch.randn(500, 4).double()
    for size, value in zip(sizes.tolist(), values, strict=True):
        moments.add(value.repeat(size, 1), size)
    assert len(pickle.dumps(moments)) < 2 * 256 * 4 * 8 + 5000
    expected = np.cov(values.numpy().T, fweights=sizes, bias=True)
    np.testing.assert_allclose(moments.summary()[1], expected, atol=1e-9)


def test_reading_on_the_way_changes_nothing():
    model, batches = passing_on(300), torch.randn(12, 1000, 300) / torch.arange(1, 301)
    with SaturationTracker(model) as tracker:
        for batch in batches:
            model(batch)
            tracker.profile()
    unread = watch(model, batches, steps=False)
    assert torch.equal(tracker.moments()["0"].summary()[1], unread.moments()["0"].summary()[1])


@pytest.mark.parametrize("width", [5, 193, 512, 601])
def test_gram(width):
    rows = torch.randn(300, width)
    np.testing.assert_allclose(gram(rows), rows.double().T @ rows.double(), atol=1e-3)


@pytest.mark.parametrize("delta", [0.9, 0.99, 0.9999])
def test_half_of_the_channels_give_the_dimension_or_nothing(delta):
    rng, answered = np.random.default_rng(0), []
    vectors = np.linalg.qr(rng.normal(size=(513, 513))).Q
    for rank, decay, noise in [(128, 0, 0), (128, 1, 1e-6), (513, 2.5, 0), (513, 1, 0), (3, 0, 0)]:
        values = np.arange(1.0, 514) ** -decay * (np.arange(513) < rank) + noise
        values /= values.sum()
        covariance = torch.from_numpy(vectors * values @ vectors.T).float()
        if found := dimension_from_half(covariance, delta, 0):
            assert abs(found - dimension(values, delta)) <= 1
        answered.append(bool(found))
    assert not answered[3] and (delta > 0.99 or all(answered[:2]))


def test_the_layout_does_not_change_the_sample():
    maps = torch.randn(8, 5, 19, 23).movedim(1, -1)
    taken = (Sampler(nn.Identity()).rows("", x, 8 * 19 * 23) for x in (maps, maps.contiguous()))
    assert torch.equal(*taken)
