"""Choose the device and the precision, and set torch up for one run only."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch
from torch import nn

from widthtune.errors import WidthtuneError, first_line
from widthtune.training.mps import safe_kernels

_CHOICES = "Choose cpu, cuda, cuda:N or mps, or leave it out"
_VECTOR = 16  # floats in the widest register, AVX-512's
_ONE_RUN = threading.RLock()  # torch's random state belongs to the whole process


def _objection(name: str) -> str | None:
    """Why the device can't be used. A GPU that torch was not built for still is "available"."""
    try:
        ones = torch.ones(1, 1, 1, 1, device=name)
        torch.conv2d(ones, ones).item()  # cuDNN drops old GPUs sooner than torch does
    except (RuntimeError, AssertionError, ImportError, torch.cuda.DeferredCudaCallError) as error:
        return first_line(error)
    return None


def best_kind() -> str:
    """The best kind of device that torch sees here, whether or not it works."""
    cuda, mps = torch.cuda.is_available(), torch.backends.mps.is_available()
    return "cuda" if cuda else "mps" if mps else "cpu"


def device_name(device: str | torch.device | None) -> str | None:
    """What was asked for, which may be on another machine. None leaves the choice to us."""
    name = "auto" if device is None else str(device).lower()
    try:
        return None if name == "auto" else str(torch.device(name))
    except RuntimeError:
        raise WidthtuneError(
            f"The device {name!r} can't be used: torch knows no such name. {_CHOICES}."
        ) from None


def pick_device(device: str | torch.device | None = None) -> torch.device:
    asked = device_name(device)
    objection = _objection(name := asked or best_kind())
    if objection is None:
        return torch.device(name)
    if asked:
        raise WidthtuneError(f"The device {name!r} can't be used: {objection}. {_CHOICES}.")
    warnings.warn(
        f"Running on the CPU, as the device {name!r} can't be used: {objection}. Install a build "
        "of torch that supports this GPU, or pass --device cpu.",
        stacklevel=1,
    )
    return torch.device("cpu")


def fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16. Elsewhere it is emulated, and slower."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def layouts(device: torch.device) -> tuple[torch.memory_format, ...]:
    """The memory formats to try, fastest first."""
    if device.type == "mps":  # BatchNorm's backward pass is unsafe there in channels-last
        return (torch.contiguous_format,)
    return torch.channels_last, torch.contiguous_format


def lay_out(model: nn.Module, probe: torch.Tensor) -> torch.memory_format:
    """Move the model to the probe's device, in the fastest memory format that it takes.

    Its own code may have a `view` that rules one out.
    """
    model.to(probe.device).eval()
    for layout in layouts(probe.device):
        for parameter in model.parameters():
            if parameter.ndim == 4:
                parameter.data = torch.empty_like(parameter, memory_format=layout).copy_(
                    parameter.data
                )
        with suppress(RuntimeError), torch.no_grad():
            model(probe.contiguous(memory_format=layout))
            break
    return layout


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return f"CPU, {threads} thread{'s' * (threads > 1)}" if device.type == "cpu" else device.type


def random_state(device: torch.device) -> torch.Tensor:
    if device.type == "cpu":
        return torch.get_rng_state()
    return torch.get_device_module(device).get_rng_state(device)


def set_random_state(device: torch.device, state: torch.Tensor) -> None:
    if device.type == "cpu":
        torch.set_rng_state(state)
    else:
        torch.get_device_module(device).set_rng_state(state, device)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """A stretch of work from one random state, after which the caller's settings are as they were.

    On a GPU, some kernels still add in a varying order.
    """
    cudnn = torch.backends.cudnn
    with _ONE_RUN, ExitStack() as restore, torch.inference_mode(False), torch.enable_grad():
        for place in {torch.device("cpu"), device}:
            restore.callback(set_random_state, place, random_state(place))
            set_random_state(place, torch.Generator(place).manual_seed(seed).get_state())
        for flag, value in (("deterministic", True), ("benchmark", False)):
            restore.callback(setattr, cudnn, flag, getattr(cudnn, flag))
            setattr(cudnn, flag, value)
        restore.enter_context(safe_kernels(device))
        yield


@contextmanager
def safe_narrow_layers(model: nn.Module) -> Iterator[None]:
    """Keep narrow strided 1×1 convolutions out of channels-last while training on the CPU.

    With fewer input channels than a vector register holds, oneDNN's backward pass for them writes
    past its buffer (uxlfoundation/oneDNN#6035): the process crashes, hangs or learns wrongly.
    """
    with ExitStack() as hooks:
        for part in model.modules():
            if (
                isinstance(part, nn.Conv2d)
                and part.kernel_size == (1, 1) != part.stride
                and part.in_channels < _VECTOR * part.groups
                and part.weight.is_cpu
            ):
                # Torch goes channels-last if either the input or the weight is.
                part.weight.data = part.weight.data.clone(memory_format=torch.contiguous_format)
                hooks.enter_context(
                    part.register_forward_pre_hook(
                        lambda _, args: tuple(tensor.contiguous() for tensor in args)
                    )
                )
        yield
