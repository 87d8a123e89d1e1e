"""Running again, and following a remedy, with the same --out."""

from pathlib import Path

import pytest
import torch

import widthtune
from widthtune import WidthtuneError
from widthtune.training import full

from samples import TINY, tiny

STORED = Path(__file__).parents[1] / "stored" / "format-1"


def test_a_lower_rate_is_accepted_after_a_divergence(colours, monkeypatch):
    monkeypatch.setattr(full, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(WidthtuneError, match="Lower --lr"):
        widthtune.train(TINY, colours, 1, 16, epochs=2, lr=1e30, out="here")
    assert widthtune.train(TINY, colours, 1, 16, epochs=2, lr=0.01, out="here").recipe.lr == 0.01


def test_a_search_with_no_score_gives_way_and_one_with_a_score_does_not(colours):
    def fussy(num_classes):
        def check(module, inputs):
            if inputs[0].shape[-1] == 32 and torch.is_grad_enabled() and len(inputs[0]) > 2:
                raise RuntimeError("no")

        model = tiny(num_classes)
        model.register_forward_pre_hook(check)
        return model

    def search(side):
        return widthtune.recommend(
            fussy, colours, widths=[1], resolutions=[side], steps=2, out="here"
        )

    with pytest.raises(WidthtuneError, match="fails in training"):
        search(32)
    assert search(16).resolution == 16
    Path("here/result.json").unlink()
    with pytest.raises(WidthtuneError, match="other settings"):
        search(24)


def test_a_tilde_that_names_no_user_is_part_of_the_name(colours):
    trained = widthtune.train(TINY, colours, 1, 16, epochs=1, out="~results")
    assert trained.directory == Path.cwd() / "~results"


def test_a_folder_in_place_of_a_file():
    with pytest.raises(WidthtuneError, match="is a folder"):
        widthtune.Recommendation.load(STORED).save_html(".")
