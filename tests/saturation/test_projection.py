import numpy as np
import pytest
import torch
from scipy import optimize, special, stats
from torch import nn

import widthtune
from widthtune import Projection, SaturationTracker, eigenspaces
from widthtune.saturation import probes
from widthtune.saturation.relevance import Comparison, Relevance, correct, fit_eigenspaces

from samples import tiny


def fitted(model, batch):
    with SaturationTracker(model, exact=True) as tracker:
        model(batch)
    return eigenspaces(tracker)


def test_projection_is_numpys_pca_as_a_1x1_convolution():
    model, batch = (
        nn.Sequential(nn.Conv2d(3, 12, 3), nn.Conv2d(12, 2, 1)).eval(),
        torch.randn(8, 3, 9, 9),
    )
    maps = model[0](batch).detach()
    rows = maps.permute(0, 2, 3, 1).reshape(-1, 12).double().numpy()
    with Projection(model, fitted(model, batch), 0.7) as projection:
        ours = model(batch)
    basis = np.linalg.svd(rows - rows.mean(0))[2][: projection.used]
    matrix, mean = (
        torch.tensor(part).float() for part in (basis.T @ basis, rows.mean(0)[:, None, None])
    )
    assert 1 < projection.used < projection.total == 12
    torch.testing.assert_close(
        ours, model[1](torch.conv2d(maps - mean, matrix[..., None, None]) + mean)
    )


def test_it_passes_through_in_training_and_leaves_no_trace():
    model, batch = tiny()[:-2].append(nn.Linear(32, 3)), torch.randn(64, 3, 32, 32)
    spaces, training = fitted(model, batch), model(batch)
    with Projection(model, spaces, 0.5):
        assert torch.equal(model(batch), training)
    plain = model.eval()(batch)
    with Projection(model, spaces, 0.5):
        assert not torch.allclose(model(batch), plain)
    assert torch.equal(model(batch), plain)


def low_rank(seed=0):
    """Three directions decide the class; the hidden layer has 32."""
    torch.manual_seed(seed)
    model, inputs = nn.Sequential(nn.Linear(3, 32), nn.Linear(32, 4)).eval(), torch.randn(600, 3)
    return model, [(inputs, model(inputs).argmax(1).detach())]


def test_a_random_subspace_of_the_same_size_loses_what_the_eigenspace_keeps():
    model, data = low_rank()
    spaces, scores = fit_eigenspaces(model, data), {}
    for seed in (None, 0):
        with Projection(model, spaces, 0.99, seed) as projection:
            scores[seed] = correct(model, data).mean(), projection.used
    assert scores[None] == (1, 3) and scores[0][0] < 0.8 and scores[0][1] == 3


def test_the_relevant_eigenspace_of_one_model():
    model, data = low_rank()
    found = widthtune.relevant_eigenspace(model, iter(data), iter(data), [0.99, 0.3])
    assert (found.relevant.delta, found.relevant.dimensions, found.total) == (0.99, 3, 32)
    with Projection(model, fit_eigenspaces(model, data), 0.3):
        lost = correct(model, data) - 1
    t = lost.mean() / stats.sem(lost)
    assert (found.comparisons[0].t, found.comparisons[0].p) == pytest.approx(
        (t, 2 * stats.t.cdf(t, 599))
    )


def test_over_several_models_the_pairs_are_the_models():
    models, data = [low_rank(seed)[0] for seed in range(4)], low_rank()[1]
    (row,) = widthtune.relevant_eigenspace(models, iter(data), data, [0.3]).comparisons
    alone = [widthtune.relevant_eigenspace(model, data, data, [0.3]) for model in models]
    changes = [one.comparisons[0].accuracy - one.accuracy for one in alone]
    assert row.t == pytest.approx(np.mean(changes) / stats.sem(changes))


def test_the_scan_does_not_assume_monotony():
    rows = tuple(Comparison(delta, 1, 1, 0, p) for delta, p in [(0.9, 0), (0.99, 0.5), (0.999, 0)])
    assert Relevance(1, 1, rows).relevant.delta == 0.99


def test_the_probe_is_scipys_logistic_regression():
    features, labels = torch.randn(200, 4), torch.randint(3, (200,))
    features[:, 0] += labels

    def loss(flat):
        logits = features.numpy() @ flat[:12].reshape(3, 4).T + flat[12:]
        fit = -special.log_softmax(logits, 1)[range(200), labels].mean()
        return fit + probes.PENALTY / 2 * (flat[:12] ** 2).sum()

    ours = probes.logistic_regression(features, labels, 3).weight.detach()
    np.testing.assert_allclose(
        ours.flatten(), optimize.minimize(loss, np.zeros(15)).x[:12], atol=2e-3
    )


def test_probes_see_where_xor_becomes_linear_and_read_a_bounded_sample():
    model = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.Linear(64, 2))

    def endless():
        while True:
            points = torch.randn(500, 2)
            yield points, (points.prod(1) > 0).long()

    found = widthtune.probe_accuracies(model, endless(), endless())
    assert list(found) == ["0", "2"] and found["0"] < 0.6 < 0.85 < found["2"] and model.training


@pytest.mark.parametrize("shape", [(2, 5000), (2, 197, 384), (2, 56, 56, 64), (2, 4, 4, 4, 2048)])
def test_pooled_features_are_bounded(shape):
    assert 0 < probes.pool(torch.ones(shape)).shape[1] <= probes.MOST_FEATURES
