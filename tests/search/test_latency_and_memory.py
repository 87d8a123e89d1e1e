import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch

import widthtune
from widthtune import WidthtuneError
from widthtune.models.cost import count_macs
from widthtune.search.timers import file_name
from widthtune.training.memory import step_memory

from samples import QUICK, TINY

needs_onnx = pytest.mark.skipif(not find_spec("onnx"), reason="needs the onnx extra")


def run(data, **options):
    return widthtune.recommend(TINY, data, **QUICK | options)


@needs_onnx
def test_the_report_names_the_runtime(colours):
    ours, onnx = (run(colours, max_latency="1s", runtime=name) for name in ("torch", "onnx"))
    assert "PyTorch" in ours.budget.runtime and "ONNX Runtime" in " ".join(str(onnx).split())
    assert ours.directory != onnx.directory and 0 < onnx.choice.latency < 1


def test_a_function_gives_the_latency(colours):
    def device(model, batch):
        return count_macs(model, batch) / 1e8

    result = run(colours, max_latency="1ms", latencies=device)
    assert result.choice.latency == result.macs / 1e8
    assert all(trial.macs <= 1e5 for trial in result.trials) and "function" in str(result)


@needs_onnx
@pytest.mark.parametrize("saved_as", ["utf-8", "utf-16"])
def test_candidates_are_timed_elsewhere_and_the_table_decides(colours, saved_as):
    sizes = {key: QUICK[key] for key in ("widths", "resolutions", "cuts")}
    folder = widthtune.write_candidates(TINY, colours, out="device", **sizes)
    assert max(path.stat().st_size for path in folder.glob("*.onnx")) < 15_000
    subprocess.run([sys.executable, "-I", folder / "time_candidates.py"], check=True)
    names = [row.split(",")[0] for row in (folder / "latencies.csv").read_text().split()[1:]]
    assert len(names) == 4
    # On this device, only the widest at the lowest resolution is quick. One was not timed.
    rows = [f'"{name.upper()}";{"1,5" if "w1-16x" in name else 9}' for name in names[1:]]
    (folder / "latencies.csv").write_text("\r\n".join(["Pi 4", "", *rows]), saved_as)
    result = run(colours, max_latency="2ms", latencies=folder / "latencies.csv")
    assert "w1-16x16" in file_name(result.choice) and result.choice.latency == 0.0015


def test_a_table_of_other_models_is_refused(colours, tmp_path):
    (tmp_path / "other.csv").write_text("resnet18-w1-32x32-whole.onnx,1")
    with pytest.raises(WidthtuneError, match="the same models and sizes"):
        run(colours, max_latency="2ms", latencies=tmp_path / "other.csv")


def test_memory_bounds_every_trial_and_follows_the_batch(colours):
    free = run(colours, tolerance=0)
    limit = free.choice.memory * 1.01
    assert "Memory" in str(free) and free.choice.file_size == pytest.approx(4 * free.params, 0.1)
    bound = run(colours, max_memory=limit)
    for trial in bound.trials:
        model = widthtune.create_model(TINY, trial.width, trial.resolution, 3)
        assert step_memory(model, torch.zeros(2, 3, *trial.variant.input), 64)[0] <= limit
    with pytest.raises(WidthtuneError, match="to train"):
        run(colours, max_memory=limit, batch_size=4096)


def test_a_steps_memory_has_a_known_answer():
    """Four copies of the weights, and one and a half of the input that the layer keeps."""
    model = torch.nn.Linear(100, 10, bias=False)
    assert step_memory(model, torch.zeros(2, 100), 64) == (16_000 + 1.5 * 400 * 64, 16_000)
