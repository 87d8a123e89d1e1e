from argparse import Namespace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from timm.utils import CheckpointSaver

from widthtune import WidthtuneError
from widthtune.models.checkpoints import load_weights, read_checkpoint

from samples import tiny


def stored(content):
    torch.save(content, "file.pt")
    return read_checkpoint(Path("file.pt"))


def test_a_deeper_networks_weights_are_refused_by_name():
    deep, shallow = (
        timm.create_model(name, channels=(8,) * 4) for name in ("resnet34", "resnet18")
    )
    with pytest.raises(WidthtuneError, match=r"spare tensors, layer1.2.conv1.weight"):
        load_weights(shallow, stored(deep.state_dict()))
    with pytest.raises(WidthtuneError, match=r"lacks layer1.2.conv1.weight"):
        load_weights(deep, stored(shallow.state_dict()))


def test_counters_and_a_wrappers_own_tensors_are_no_misfit():
    source, model = tiny(), tiny()
    state = {f"net.{k}": v for k, v in source.state_dict().items() if "num_batches" not in k}
    extra = {"net.0.total_ops": torch.zeros(1), "loss.weight": torch.ones(10)}
    assert load_weights(model, stored(state | extra)) == ["loss.weight"]
    assert all(map(torch.equal, model.parameters(), source.parameters(), strict=True))


def test_timms_training_checkpoint_says_how_it_was_fed():
    model = tiny()
    args = Namespace(model="tiny", input_size=None, img_size=48, mean=[0.5], std=[0.2], out=Path())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    CheckpointSaver(model, optimizer, args, checkpoint_dir=".").save_checkpoint(0, np.float64(1))
    found = read_checkpoint(Path("last.pth.tar"))
    assert (found.resolution, found.mean, found.std, found.from_timm) == (48, (0.5,), (0.2,), True)
    assert found.weights.keys() == model.state_dict().keys()
    assert Namespace not in torch.serialization.get_safe_globals()


def test_classes_kept_beside_the_weights():
    content = {"model": tiny().state_dict(), "class_to_idx": {"ant": 1, "bee": 0}}
    assert stored(content).classes == ("bee", "ant")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"model": Fraction(1, 2)}, r"holds Python objects \(fractions.Fraction\), which"),
        ({"epoch": 3}, "holds no weights"),
        (torch.zeros(3), "is no state dict"),
    ],
)
def test_what_is_no_checkpoint(content, message):
    with pytest.raises(WidthtuneError, match=message):
        stored(content)
