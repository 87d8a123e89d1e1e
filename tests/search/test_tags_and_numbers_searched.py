from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import widthtune
from widthtune import WidthtuneError
from widthtune.training.targets import Numbers, Tags

from samples import TINY, tinted, tiny

PIXELS, TINTS = tinted(300)
LABELS = {"tags": (TINTS > [0.5, 0.7]).astype(int), "number": TINTS * [1000, 0.01] + [5000, 0]}
METRICS = {"tags": "mean average precision", "number": "R²"}
QUICK = {"steps": 40, "widths": [0.5, 1], "resolutions": 16}


@pytest.mark.parametrize("kind", LABELS)
def test_a_search_goes_by_the_metric_of_its_target(kind, tmp_path):
    result = widthtune.recommend(TINY, (PIXELS, LABELS[kind]), **QUICK)
    record, text = result.to_dict(), str(result)
    assert record["metric"] == METRICS[kind] and result.task.augmentation.flip == (kind == "tags")
    assert all(t["score"] > 0.7 and t["balanced_accuracy"] is None for t in record["trials"])
    assert result.trials[0].probes and all(p.score > 0.7 for p in result.trials[0].probes)
    assert "accura" not in text.lower() and "classifier" not in text
    assert widthtune.Recommendation.load(result.directory).trials == result.trials
    result.save_html(tmp_path / "report.html")
    assert "accura" not in (tmp_path / "report.html").read_text().lower()


def test_numbers_that_the_images_do_not_tell_are_not_learned():
    noise = np.random.default_rng(1).normal(size=len(PIXELS))
    with ThreadPoolExecutor(1) as executor:
        result = widthtune.recommend(tiny, (PIXELS, noise), executor=executor, **QUICK)
    assert result.confidence == "low" and "than guessing (0.00)" in result.warnings[0]
    assert min(trial.score for trial in result.trials) < 0


@pytest.mark.parametrize("kind", LABELS)
def test_a_trained_model_keeps_its_score_as_a_checkpoint(kind):
    data = PIXELS, LABELS[kind]
    trained = widthtune.train(TINY, data, resolution=16, epochs=12)
    result = widthtune.recommend(data=data, checkpoint=trained.directory, widths=1, steps=2)
    assert result.trials[0].score == pytest.approx(trained.score, abs=0.03)
    found = widthtune.inspect(TINY, data, checkpoint=trained.directory)
    assert found.score == pytest.approx(trained.score, abs=0.01) and METRICS[kind] in str(found)
    with pytest.raises(WidthtuneError, match="Leave out --probes"):
        widthtune.inspect(TINY, data, checkpoint=trained.directory, probes=True)


@pytest.mark.parametrize("kind", LABELS)
def test_frozen_features_are_fitted_despite_missing_values(kind):
    features = torch.randn(600, 8)
    truth = features[:, :2] * 3 + 7 if kind == "number" else (features[:, :2] > 1).float()
    target = (
        Numbers(("a", "b"), (7, 7), (3, 3)) if kind == "number" else Tags(("a", "b"), (0.16,) * 2)
    )
    labels = truth.masked_fill(torch.rand(600, 2) < 0.3, torch.nan)
    answers = target.answers(target.fit(features, labels)(features)).numpy()
    assert target.score(answers, truth.numpy()).value > 0.95


class Squeezed(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = tiny(1)

    def forward(self, x):
        return self.body(x).squeeze()


def test_a_model_may_squeeze_its_one_number():
    trained = widthtune.train(Squeezed, (PIXELS, TINTS[:, 0] * 50), 0.5, 16, epochs=12)
    model, preprocess, _ = widthtune.load(trained, Squeezed)
    assert trained.score > 0.7
    assert model(preprocess(PIXELS[0])[None]).item() == pytest.approx(TINTS[0, 0] * 50, abs=12)
