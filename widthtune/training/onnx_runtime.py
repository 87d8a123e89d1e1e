"""Any module to ONNX, and ONNX Runtime to run and time it. All of it needs the `onnx` extra."""

import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from widthtune.errors import WidthtuneError, first_line
from widthtune.flow import logits_of
from widthtune.models.cost import steady_seconds
from widthtune.training.hardware import seeded
from widthtune.training.reference import exact_output

INPUT, OUTPUT, BATCH = "input", "logits", "batch"
OPSET = 18
TOLERANCE = 1e-4  # of the largest output, or of 1 if that is more


def runtime() -> Any:
    """The onnxruntime module. Call this before importing any package of the extra."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, when it is first imported
    try:
        import_module("onnx")
        module = import_module("onnxruntime")
    except ImportError as error:
        raise WidthtuneError(
            f"This needs the onnx extra ({first_line(error)}). Install widthtune[onnx], or run "
            "`pip install onnx onnxruntime onnxscript`."
        ) from error
    module.disable_telemetry_events()  # for a caller who imported it before us
    return module


class Session:
    """ONNX bytes, ready to run on the CPU."""

    def __init__(self, content: bytes, threads: int = 1) -> None:
        ort = runtime()
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        self._session = ort.InferenceSession(content, options, ["CPUExecutionProvider"])
        self.input, self.threads = self._session.get_inputs()[0], threads

    def __call__(self, batch: Tensor) -> Tensor:
        return torch.from_numpy(self._session.run(None, self._feed(batch))[0])

    def _feed(self, batch: Tensor) -> dict[str, np.ndarray]:
        return {self.input.name: batch.contiguous().numpy()}

    def latency(self, batch: Tensor) -> float:
        feed = self._feed(batch)
        return steady_seconds(lambda: self._session.run(None, feed), self.threads == 1)


class _Logits(nn.Module):
    """The model without whatever else it returns."""

    def __init__(self, model: nn.Module, example: Tensor) -> None:
        super().__init__()
        self.model, self.logits = model, logits_of(model)
        with torch.no_grad():
            self.eval()(example)  # finds which output they are, which no exporter should see

    def forward(self, batch: Tensor) -> Tensor:
        return self.logits(batch)


def _by_tracing(model: nn.Module, example: Tensor, **names: Any) -> bytes:
    axes = {INPUT: {0: BATCH}, OUTPUT: {0: BATCH}}
    file: Any = io.BytesIO()
    torch.onnx.export(model, (example,), file, dynamo=False, dynamic_axes=axes, **names)
    return file.getvalue()


def _by_torch_export(model: nn.Module, example: Tensor, **names: Any) -> bytes:
    program: Any = torch.onnx.export(
        model, (example,), dynamo=True, dynamic_shapes=({0: BATCH},), verbose=False, **names
    )
    return program.model_proto.SerializeToString()


# Tracing is some 30 times as fast, but is deprecated and lacks a few operators, such as adaptive
# pooling to a size that does not divide the input's. When torch drops it, the other takes over.
EXPORTERS: tuple[Callable[..., bytes], ...] = _by_tracing, _by_torch_export


def to_onnx(model: nn.Module, shape: Sequence[int], checks: Sequence[Tensor] = ()) -> bytes:
    """`model`, on the CPU, for any number of C × H × W images. It is left in evaluation mode.

    An export counts only if it gives the model's outputs for `checks`, by default one of noise.
    """
    runtime()
    with seeded(0, torch.device("cpu")), torch.autocast("cpu", enabled=False):
        example, checks = torch.randn(2, *shape), checks or [torch.randn(1, *shape)]
        logits, faults = _Logits(model, example), []
        expected = [exact_output(model, batch) for batch in checks]
        names = {"input_names": [INPUT], "output_names": [OUTPUT], "opset_version": OPSET}
        for exporter in EXPORTERS:
            try:
                with quiet():
                    content = exporter(logits, example, **names)
                difference(list(map(Session(content), checks)), expected)
                return content
            except Exception as error:  # the exporters and the runtime raise many kinds
                faults.append(first_line(error.__cause__ or error))
    raise WidthtuneError(
        f"The model can't be exported to ONNX: {'; and '.join(dict.fromkeys(faults))}. Its "
        "`forward` must take any batch size, use operators that ONNX has, draw no random numbers "
        "and not branch on its input's values."
    )


class Mismatch(Exception):
    pass


def difference(outputs: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The largest between an export's batches and PyTorch's. Raises Mismatch beyond rounding."""
    if [batch.shape for batch in outputs] != [batch.shape for batch in expected]:
        raise Mismatch("the export's outputs have another shape than PyTorch's")
    ours, theirs = torch.cat([*outputs]), torch.cat([*expected])
    largest = (ours - theirs).abs().max().item()
    if not largest <= TOLERANCE * max(1, theirs.abs().max().item()):
        raise Mismatch(f"the export's outputs differ from PyTorch's by up to {largest:.2g}")
    return largest


@contextmanager
def quiet() -> Iterator[None]:
    """A failing exporter prints its whole graph, partly from C++, past `sys.stdout`."""
    with ExitStack() as restore:
        nowhere = restore.enter_context(open(os.devnull, "w", encoding="utf-8"))  # noqa: PTH123
        for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
            stream.flush()
            restore.callback(os.close, kept := os.dup(descriptor))
            restore.callback(os.dup2, kept, descriptor)
            os.dup2(nowhere.fileno(), descriptor)
        with redirect_stdout(nowhere), redirect_stderr(nowhere), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
