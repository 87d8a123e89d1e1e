"""No GPU is needed: each decision is tested with a stand-in that fails as the device does."""

import ctypes
import subprocess
import sys
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

import widthtune
from widthtune import WidthtuneError
from widthtune.saturation.probes import pool
from widthtune.training import hardware
from widthtune.training.memory import enough_memory, out_of_memory
from widthtune.training.mps import SafeKernels, safe_kernels

from samples import QUICK, TINY

MPS = torch.device("mps")
ONE_TRIAL = QUICK | {"widths": [1], "resolutions": [16]}


class LikeMps(TorchFunctionMode):
    """Every tensor stands for one on MPS, but for the last that `.cpu()` returned."""

    on_cpu = None

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result, op = func(*args, **(kwargs or {})), func.__name__
        if op == "cpu":
            result = self.on_cpu = result.clone()
        elif op == "batch_norm" and not args[0].is_contiguous():
            raise RuntimeError("view size is not compatible with input tensor's size and stride")
        elif ("adaptive" in op or op == "interpolate") and args[0] is not self.on_cpu:
            pooled = result[0] if isinstance(result, tuple) else result
            if any(a % b for a, b in zip(args[0].shape, pooled.shape, strict=True)):
                raise RuntimeError("Adaptive pool MPS: input sizes must be divisible")
        return result


@pytest.mark.parametrize(
    "layer",
    [
        nn.AdaptiveAvgPool2d(7),  # torchvision's VGGs at 128 px
        nn.AdaptiveAvgPool2d((None, 3)),
        nn.AdaptiveMaxPool2d(3),
        lambda x: functional.adaptive_max_pool2d(x, 3, return_indices=True)[0],
        lambda x: functional.adaptive_avg_pool1d(x.flatten(2), output_size=5),
        lambda x: functional.interpolate(x, 3, mode="area"),
        lambda x: functional.batch_norm(x.permute(0, 3, 1, 2), None, None, training=True),
    ],
)
def test_what_mps_lacks_gives_the_cpus_outputs_and_gradients(layer):
    maps = torch.randn(2, 3, 4, 4, requires_grad=True)
    expected = layer(maps)
    with LikeMps(), pytest.raises(RuntimeError):
        layer(maps)
    with LikeMps(), safe_kernels(MPS):
        found = layer(maps)
    weights = torch.randn(expected.shape)
    gradients = (torch.autograd.grad(output, maps, weights) for output in (found, expected))
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*gradients)


def test_pooling_that_mps_has_stays_there():
    with LikeMps() as mps, safe_kernels(MPS):
        assert nn.AdaptiveAvgPool2d(1)(torch.ones(2, 3, 7, 7)).shape == (2, 3, 1, 1)
    assert mps.on_cpu is None and isinstance(safe_kernels(torch.device("cpu")), nullcontext)


def test_a_trial_runs_as_on_mps(colours, monkeypatch):
    def vgg(num_classes):
        layers = nn.Conv2d(3, 8, 3, 4), nn.BatchNorm2d(8), nn.AdaptiveAvgPool2d(7), nn.Flatten()
        return nn.Sequential(*layers, nn.Linear(8 * 49, num_classes))

    class OnMps(SafeKernels):
        def __enter__(self):
            LikeMps().__enter__()
            return super().__enter__()

        def __exit__(self, *error):
            super().__exit__(*error)
            super().__exit__(*error)

    assert hardware.layouts(MPS) == (torch.contiguous_format,)
    monkeypatch.setattr(hardware, "layouts", lambda _: (torch.contiguous_format,))
    monkeypatch.setattr(hardware, "safe_kernels", lambda _: OnMps())
    assert widthtune.recommend(vgg, colours, **ONE_TRIAL).trials[0].accuracy > 0.9


def test_probes_pool_a_vits_tokens_off_mps():
    class OnMps(torch.Tensor):
        device = MPS

        def cpu(self):
            return self.as_subclass(torch.Tensor)

    tokens = torch.randn(2, 197, 8)
    pooled = pool(tokens.as_subclass(OnMps))
    assert type(pooled) is torch.Tensor and torch.equal(pooled, pool(tokens))


def test_a_gpu_that_torch_was_not_built_for_gives_way_to_the_cpu(monkeypatch):
    def ones(*shape, device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", ones)
    with pytest.warns(match="Running on the CPU.*no kernel image"):
        assert hardware.pick_device() == torch.device("cpu")
    with pytest.raises(WidthtuneError, match="no kernel image"):
        hardware.pick_device("cuda")


@pytest.mark.parametrize(
    "text",
    [
        "CUDA out of memory. Tried to allocate 2.00 GiB",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "MPS backend out of memory (MPS allocated: 9.00 GB)",
        "Invalid buffer size: 24.50 GB",
        "DefaultCPUAllocator: not enough memory: you tried to allocate 1 bytes.",
    ],
)
def test_each_spelling_of_out_of_memory(text):
    with pytest.raises(WidthtuneError, match="It runs out of memory"), enough_memory("It", "Go"):
        raise RuntimeError(text)
    assert not out_of_memory(RuntimeError("CUDA error: an illegal memory access was encountered"))


def test_costing_that_runs_out_of_memory_is_a_message(colours, monkeypatch):
    monkeypatch.setattr("widthtune.models.cost.steady_seconds", lambda *_: torch.empty(1 << 60))
    with pytest.raises(WidthtuneError, match=r"out of memory.*--latency-batch"):
        widthtune.recommend(TINY, colours, **ONE_TRIAL, max_latency="1s")


def test_the_callers_allocator_is_left_alone(colours, monkeypatch):
    opened, open_library = [], ctypes.CDLL
    monkeypatch.setattr(
        ctypes, "CDLL", lambda *a, **k: opened.append(a[0]) or open_library(*a, **k)
    )
    widthtune.recommend(TINY, colours, **ONE_TRIAL)
    assert None not in opened


@pytest.mark.skipif(sys.platform != "linux", reason="only glibc is tuned")
def test_the_command_tunes_its_own_allocator_and_loads_no_torch_for_it():
    script = """
import contextlib, psutil, sys
from widthtune.cli import main
with contextlib.suppress(SystemExit):
    main()
before = psutil.Process().memory_info().rss
block = b"x" * (64 << 20)
del block
assert psutil.Process().memory_info().rss - before > 32 << 20 and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, "--help"], check=True, capture_output=True)
