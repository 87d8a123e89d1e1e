import numpy as np
import pytest
import torch
from scipy.special import expit

from widthtune import WidthtuneError
from widthtune.data.batches import Batches
from widthtune.data.images import prepare
from widthtune.data.opening import open_source
from widthtune.records import plain, typed
from widthtune.training.loop import Trainer
from widthtune.training.recipe import Recipe
from widthtune.training.targets import Classes, Numbers, Tags, Target, target_for

from samples import tiny

NAMES = ("a", "b", "c")
TAGS, NUMBERS = Tags(NAMES, (0.5, 0.2, 0.1)), Numbers(NAMES, (10, -5, 0), (2, 100, 0.1))


def drawn(target, seed, count=300):
    """Predictions, and labels with gaps. Each image is easy or hard for all outputs at once."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=(count, 3))
    guess = truth + 0.6 * rng.normal(size=(count, 1)) + 0.3 * rng.normal(size=(count, 3))
    if target is TAGS:
        guess, truth = expit(guess).round(2), truth > (0, 0.8, 1.2)
    else:
        guess, truth = (values * target.std + target.mean for values in (guess, truth))
    return guess, np.where(rng.random((count, 3)) < 0.1, np.nan, truth).astype(np.float32)


@pytest.mark.parametrize("target", [TAGS, NUMBERS])
def test_tags_and_numbers_are_scored_as_torchmetrics_does(target):
    reference = pytest.importorskip("torchmetrics.functional")
    guess, labels = drawn(target, 0)
    score, pairs = target.score(guess, labels), []
    for ours, truth in zip(torch.tensor(guess).T, torch.tensor(labels).double().T, strict=True):
        pairs.append((ours[~truth.isnan()], truth[~truth.isnan()]))
    if target is TAGS:
        each = [reference.average_precision(a, b.long(), "binary").item() for a, b in pairs]
    else:
        each = [reference.r2_score(*pair).item() for pair in pairs]
        errors = [reference.mean_absolute_error(*pair).item() for pair in pairs]
        assert score.mean_errors == pytest.approx(errors)
    assert score.each == pytest.approx(each) and score.value == pytest.approx(np.mean(each))


def test_classes_are_scored_by_their_recalls():
    score = Classes(NAMES).score(np.array([0, 0, 0, 0, 2]), np.array([0, 0, 0, 2, 2]))
    assert (score.value, score.accuracy, score.each) == (0.75, 0.8, (1, None, 0.5))


@pytest.mark.parametrize("target", [TAGS, NUMBERS])
def test_the_standard_error_is_the_spread_over_fresh_validation_sets(target):
    scores = [target.score(*drawn(target, seed)) for seed in range(300)]
    spread = np.std([score.value for score in scores])
    assert np.mean([score.error for score in scores]) == pytest.approx(spread, rel=0.15)


def test_guessing_is_what_random_scores_get():
    rng, labels = np.random.default_rng(0), drawn(TAGS, 0, 60)[1]
    scores = [TAGS.score(rng.random(labels.shape), labels).value for _ in range(500)]
    assert TAGS.guessing(labels) == pytest.approx(np.mean(scores), abs=0.005)


@pytest.mark.parametrize("target", [TAGS, NUMBERS])
def test_the_loss_is_least_at_the_mean_of_what_is_known(target):
    labels = torch.tensor(drawn(target, 0)[1])
    bias = torch.zeros(3, requires_grad=True)
    optimizer = torch.optim.LBFGS([bias], max_iter=50)

    def closure():
        optimizer.zero_grad()
        (loss := target.loss(bias.expand(len(labels), 3), labels)).backward()
        return loss

    optimizer.step(closure)
    assert target.predict(bias[None])[0].tolist() == pytest.approx(labels.nanmean(0), rel=0.01)
    assert target.loss(torch.ones(2, 3), torch.full((2, 3), torch.nan)) == 0


def test_what_does_not_vary_is_not_scored():
    labels = np.array([[1, 0, 1], [0, 0, 0]], np.float32)
    score = Tags(NAMES, (0.5, 0.1, 1)).score(labels, labels)
    assert score.each == (1, None, None) and score.error > 0.3
    with pytest.raises(WidthtuneError, match="nothing can be scored"):
        NUMBERS.score(labels[:1], labels[:1])


@pytest.mark.parametrize(
    ("labels", "kind"),
    [
        (np.arange(40) % 2, Classes),
        (np.arange(40)[:, None] % (2, 3) == 0, Tags),
        (np.stack([np.arange(40) * 2.5, np.full(40, 0.1)], 1), Numbers),
    ],
)
def test_a_target_is_taken_from_the_training_images_and_can_be_saved(labels, kind):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 8, 8, 3), np.uint8)
    images = prepare(open_source((pixels, labels)), 8)
    target = target_for(images)
    assert type(target) is kind and typed(Target, plain(target)) == target
    if kind is Numbers:
        seen = labels[images.train.rows, 0]
        expected = [seen.mean() + seen.std(), 0.1]
        assert target.predict(torch.ones(1, 2))[0].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["tags", "number"])
def test_the_one_loop_learns_them_on_rectangles(kind):
    rng = np.random.default_rng(0)
    levels = rng.integers(0, 2, (200, 3)) if kind == "tags" else rng.random((200, 3))
    pixels = (rng.integers(0, 100, (200, 8, 32, 3)) + 150 * levels[:, None, None]).astype(np.uint8)
    labels = levels.astype(float) if kind == "tags" else levels * (1, 1000, 0.01) + 50
    labels[::7, 1] = np.nan
    images = prepare(open_source((pixels, labels)), (8, 32))
    preprocess = images.preprocess((8, 32), images.mean, images.std, 3)
    batches = Batches(images, preprocess, torch.device("cpu"))
    trainer = Trainer(tiny(3), batches, Recipe(80, 0.01, batch_size=32), 0)
    trainer.train(lambda: None)
    assert trainer.target.kind == kind and min(trainer.score().each) > 0.85
