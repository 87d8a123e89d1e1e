import json
from pathlib import Path

import optuna
import pytest
import timm
import torch

import widthtune
from widthtune import Recommendation, WidthtuneError
from widthtune.search import lineup
from widthtune.search.storage import open_journal

from samples import QUICK, TINY, tinted, tiny

BRIEF = QUICK | {"steps": 8}


def blind(num_classes, pretrained=False):
    """Its features say nothing of the image."""
    model = tiny(num_classes)
    model.insert(0, torch.nn.Threshold(1e9, 0))
    return model


def test_several_models_share_one_study_and_the_winner_is_trained(colours):
    result = widthtune.recommend([blind, TINY], colours, **QUICK)
    assert result.model == TINY and {trial.model for trial in result.trials} == {"blind", TINY}
    study = optuna.load_study(
        study_name=None, storage=open_journal(result.directory / "study.journal")
    )
    assert [trial.params["model"] for trial in study.trials] == [t.model for t in result.trials]
    assert Recommendation.load(result.directory) == result
    assert json.loads(json.dumps(result.to_dict()))["choice"]["model"] == TINY
    assert result.train(epochs=1).model == TINY


def test_a_list_can_be_typed_with_commas():
    assert lineup.listed(f" resnet18, {TINY},", False, None) == ["resnet18", TINY]
    with pytest.raises(WidthtuneError, match="Give --pretrained"):
        lineup.listed(None, False, None)


def test_fine_tuning_starts_from_frozen_features_and_shows_the_front(colours):
    result = widthtune.recommend([blind, tiny(3)], colours, pretrained=True, **BRIEF)
    assert result.model == "Sequential" and [trial.steps for trial in result.trials[:2]] == [0, 0]
    assert [trial.steps for trial in result.trials if trial.model == "blind"] == [0]
    assert result.choice.variant in [option.variant for option in result.front]
    assert "Use pretrained Sequential" in str(result)
    assert max(map(len, str(result).splitlines())) <= 80
    result.save_plots("plots")
    result.save_html("report.html")
    assert Path("plots/front.png").exists() and "against cost" in Path("report.html").read_text()


def test_a_variant_that_is_far_behind_is_pruned_in_the_study():
    pixels, tints = tinted(2000)  # on few images any gap is uncertain
    data = pixels, tints.argmax(1)
    result = widthtune.recommend([tiny(2), blind], data, pretrained=True, **BRIEF)
    study = optuna.load_study(
        study_name=None, storage=open_journal(result.directory / "study.journal")
    )
    pruned = [t.params["model"] for t in study.trials if t.state == optuna.trial.TrialState.PRUNED]
    assert pruned == ["blind"]


@pytest.fixture
def hub(monkeypatch):
    """Only test_resnet's weights can be fetched, and they are drawn."""
    asked, create = [], timm.create_model

    def fetch(name, pretrained, **options):
        asked.extend([name] * pretrained)
        if pretrained and name != "test_resnet":
            raise OSError("403 Forbidden")
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return create(name, **options)

    monkeypatch.setattr(timm, "create_model", fetch)
    monkeypatch.setattr(lineup, "PRETRAINED", ("test_efficientnet", "test_resnet", "resnet18"))
    return asked


def test_weights_that_cannot_be_fetched_are_left_out_and_large_ones_are_not_fetched(colours, hub):
    said = []
    result = widthtune.recommend(
        data=colours,
        pretrained=True,
        max_macs="5M",
        **BRIEF | {"widths": None},
        progress=lambda label, *_: said.append(label),
    )
    assert result.model == "test_resnet" and "resnet18" not in hub
    assert "Left out: test_efficientnet" in result.warnings[-1] and "403" in result.warnings[-1]
    assert "Too large for the budget: resnet18." in result.reasons
    assert any(
        label.startswith("Fetching timm/test_resnet") and "apache" in label for label in said
    )


def test_with_no_weights_at_all_the_cause_is_named(colours, hub):
    with pytest.raises(WidthtuneError, match=r"None of the models.*403 Forbidden"):
        widthtune.recommend("test_efficientnet,resnet18", colours, pretrained=True, **BRIEF)


def test_a_search_from_scratch_points_to_the_weights(colours):
    assert "Try --pretrained" in str(widthtune.recommend("test_resnet", colours, **BRIEF))


def test_any_failure_in_the_hubs_client_is_put_down_to_fetching(monkeypatch):
    def overflow(*_, **__):
        raise OverflowError("timeout is too large")

    monkeypatch.setattr("huggingface_hub.file_download._hf_hub_download_to_cache_dir", overflow)
    with pytest.raises(WidthtuneError, match="can't be fetched: timeout is too large"):
        widthtune.create_model("test_resnet", resolution=64, pretrained=True)
