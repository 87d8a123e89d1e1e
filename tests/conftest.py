import os
from pathlib import Path

import pytest
import torch

from samples import write_classes

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any test imports ONNX Runtime
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers have a core each
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
REAL_DATA = os.environ.get("WIDTHTUNE_DATA")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own cache, data home and working folder, and a fixed seed."""
    monkeypatch.setenv("WIDTHTUNE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("WIDTHTUNE_DATA", str(tmp_path / "named"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    torch.manual_seed(0)


@pytest.fixture
def imagenette(monkeypatch):
    if not REAL_DATA or not Path(REAL_DATA, "imagenette2-160").is_dir():
        pytest.skip("needs Imagenette under $WIDTHTUNE_DATA")
    monkeypatch.setenv("WIDTHTUNE_DATA", REAL_DATA)
    return "imagenette"


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """Three classes that any network tells apart in a few steps."""
    root = tmp_path_factory.mktemp("colours")
    write_classes(root / "train", count=40)
    write_classes(root / "val", count=20, seed=1)
    return root
