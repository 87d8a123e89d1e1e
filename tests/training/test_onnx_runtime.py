import os
import sys

import pytest
import torch
from torch import nn

from widthtune import WidthtuneError
from widthtune.training import onnx_runtime
from widthtune.training.onnx_runtime import Session, to_onnx

from samples import tiny


class WithFeatures(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = tiny(8), nn.Linear(8, 3)

    def forward(self, batch):
        features = self.body(batch)
        return {"features": features, "logits": self.head(features)}


class Noisy(nn.Sequential):
    def forward(self, batch):
        return super().forward(batch + 100 * torch.rand_like(batch))


def test_any_batch_size_and_only_the_logits():
    model = WithFeatures()
    session = Session(to_onnx(model, (3, 16, 24)))
    for size in (1, 5):
        batch = torch.randn(size, 3, 16, 24)
        torch.testing.assert_close(session(batch), model(batch)["logits"])
    assert session.latency(batch) > 0


def test_what_tracing_lacks_is_exported_the_other_way_in_silence(capfd):
    model = nn.Sequential(nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(27, 2))
    batch = torch.randn(5, 3, 8, 8)
    torch.testing.assert_close(Session(to_onnx(model, (3, 8, 8)))(batch), model(batch))
    assert capfd.readouterr() == ("", "")


def test_other_outputs_are_refused(monkeypatch):
    monkeypatch.setattr(onnx_runtime, "EXPORTERS", onnx_runtime.EXPORTERS[:1])
    with pytest.raises(WidthtuneError, match="differ from PyTorch's"):
        to_onnx(Noisy(*tiny()), (3, 16, 16))


def test_telemetry_is_off_before_the_import_and_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(WidthtuneError, match=r"widthtune\[onnx\]"):
        onnx_runtime.runtime()
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
