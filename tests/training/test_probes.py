import numpy as np
import torch
from scipy.stats import multivariate_normal

from widthtune.training.probes import classify


def test_the_probe_agrees_with_the_best_possible_rule_and_ignores_class_sizes():
    rng = np.random.default_rng(0)
    centres, mixing = rng.normal(size=(3, 4)), np.eye(4) + 0.3 * rng.normal(size=(4, 4))
    labels = np.repeat([0, 1, 2], [6000, 1500, 600])
    train, val = (
        centres[n] + rng.normal(size=(len(n), 4)) @ mixing for n in (labels, np.arange(900) % 3)
    )
    best = np.argmax([multivariate_normal(c, mixing.T @ mixing).logpdf(val) for c in centres], 0)
    found = classify(torch.tensor(train).split(64), 2 * labels, [torch.tensor(val)])
    assert np.mean(found == 2 * best) > 0.97
