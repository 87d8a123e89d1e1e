from types import SimpleNamespace

import psutil
import pytest
import torch
from torch import nn

import widthtune
from widthtune import WidthtuneError, limits
from widthtune.models.scaling import TooLarge

from samples import QUICK, TINY, tiny


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """A machine of 64 GB, whose control groups are the files that the test writes."""
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * 10**9))
    monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "CGROUPS", tmp_path / "cgroup")

    def write(files, membership="0::/"):
        limits.MEMBERSHIP.write_text(membership + "\n")
        for name, value in files.items():
            (limits.CGROUPS / name).parent.mkdir(parents=True, exist_ok=True)
            (limits.CGROUPS / name).write_text(f"{value}\n")

    return write


@pytest.mark.parametrize(
    ("membership", "files", "limit"),
    [
        ("0::/", {"memory.max": 5}, 5),
        ("0::/", {"memory.max": "max"}, 64e9),
        ("0::/job/step", {"job/memory.max": 7, "job/step/memory.max": "max"}, 7),
        ("5:cpu:/\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 9}, 9),
        ("4:memory:/slurm/job", {"memory/slurm/job/memory.limit_in_bytes": 3}, 3),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, 64e9),
    ],
)
def test_the_limit_is_the_least_of_the_machines_and_the_groups(cgroups, membership, files, limit):
    assert limits.memory_limit() == 64e9  # no control groups, as on macOS and Windows
    cgroups(files, membership)
    assert limits.memory_limit() == limit


def test_a_model_too_large_is_refused_with_no_weight_allocated(cgroups, colours):
    cgroups({"memory.max": 16 * 10**9})
    name, devices = "vit_huge_patch14_224", set()
    with nn.modules.module.register_module_parameter_registration_hook(
        lambda module, name, weight: devices.add(weight.device.type)
    ):
        for call in (
            lambda: widthtune.create_model(name, 4, num_classes=3),
            lambda: widthtune.train(name, colours, width=4),
            lambda: widthtune.recommend(name, colours, widths=[4]),
        ):
            # 32 blocks of 12 × 5120² weights, of four bytes each
            with pytest.raises(WidthtuneError, match=r"width 4.* 40\.\d GB.* 16 GB"):
                call()
    assert devices == {"meta"}


def test_a_stock_model_too_large_is_refused_at_any_width(cgroups):
    cgroups({"memory.max": 10**9})
    with pytest.raises(TooLarge, match="stock model"):
        widthtune.create_model("torchvision/vgg16", 0.25)


def test_the_users_own_model_is_refused_too(cgroups):
    cgroups({"memory.max": 10**6})
    with pytest.raises(TooLarge, match="width 4"):
        widthtune.scale_width(tiny(), 4, torch.randn(2, 3, 16, 16))
    with pytest.raises(TooLarge, match="width 2"):
        widthtune.create_model(lambda width: nn.Linear(1000, int(500 * width)), 2)


def test_a_search_leaves_out_the_widths_that_are_too_large(cgroups, colours, monkeypatch):
    monkeypatch.setattr("widthtune.models.scaling.memory_limit", lambda: 10**6)
    result = widthtune.recommend(TINY, colours, **QUICK | {"widths": [1, 4], "resolutions": [16]})
    assert {trial.width for trial in result.trials} == {1}
    assert "too large to build" in " ".join(str(result).split())
