"""A fast backward pass for depthwise convolutions on the CPU.

oneDNN has fast code for every forward pass, but falls back on a generic one for the weights of
kernels over 3 × 3, and in bfloat16 for the input of a strided layer. That is up to 100 times as
slow. Both gradients are themselves convolutions, so they are computed as forward passes here.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.grad import conv2d_weight
from torch.overrides import TorchFunctionMode

Pair = tuple[int, int]
_FAST_KERNEL = 3
_SMALL_MAP = 64  # positions


def _input_gradient(gradient: Tensor, x: Tensor, weight: Tensor, stride: Pair, pad: Pair) -> Tensor:
    if stride != (1, 1):
        sides = (x.shape[2 + i] + 2 * pad[i] - weight.shape[2 + i] + 1 for i in (0, 1))
        spread = gradient.new_zeros(len(x), *sides, len(weight)).permute(0, 3, 1, 2)
        spread[:, :, :: stride[0], :: stride[1]] = gradient
        gradient = spread
    rest = [weight.shape[2 + i] - 1 - pad[i] for i in (0, 1)]
    return functional.conv2d(gradient, weight.flip(2, 3), padding=rest, groups=len(weight))


def _weight_gradient(
    gradient: Tensor, x: Tensor, weight: Tensor, stride: Pair, pad: Pair
) -> Tensor:
    channels, _, height, width = weight.shape
    if max(height, width) <= _FAST_KERNEL <= min(x.shape[2:]):
        return conv2d_weight(x, weight.shape, gradient, stride, pad, groups=channels)
    # Each channel of each image becomes a channel of one image, with its gradient as the kernel.
    planes = x.permute(2, 3, 0, 1).reshape(1, *x.shape[2:], -1).permute(0, 3, 1, 2)
    kernels = gradient.reshape(-1, 1, *gradient.shape[2:])
    each = functional.conv2d(planes, kernels, None, 1, pad, stride, len(kernels))
    each = each[0, :, :height, :width].unflatten(0, (len(x), channels, 1))
    return each.sum(0, dtype=torch.promote_types(each.dtype, torch.float32))


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, stride: Pair, pad: Pair
    ) -> Tensor:
        output = functional.conv2d(x, weight, bias, stride, pad, groups=len(weight))
        ctx.save_for_backward(x, weight)
        ctx.stride, ctx.pad = stride, pad
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = (saved.to(gradient.dtype) for saved in ctx.saved_tensors)
        given, wanted = (gradient, x, weight, ctx.stride, ctx.pad), ctx.needs_input_grad
        return (
            _input_gradient(*given) if wanted[0] else None,
            _weight_gradient(*given) if wanted[1] else None,
            gradient.sum((0, 2, 3)) if wanted[2] else None,
            None,
            None,
        )


def _is_small(x: Tensor) -> bool:
    """In float32, a 1 × 1 convolution of such maps is faster as a plain matrix product."""
    last = x.ndim == 4 and x.shape[1] > 1 and x.is_contiguous(memory_format=torch.channels_last)
    return last and x.shape[2] * x.shape[3] <= _SMALL_MAP and not torch.is_autocast_enabled("cpu")


def _convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    pair = torch.nn.modules.utils._pair
    if (
        1 < groups == len(weight)
        and weight.shape[1] == 1
        and input.ndim == 4
        and not isinstance(padding, str)
        and pair(dilation) == (1, 1)
        and len(pair(stride)) == len(pair(padding)) == 2
        and all(pad < side for pad, side in zip(pair(padding), weight.shape[2:], strict=True))
    ):
        return _Depthwise.apply(input, weight, bias, pair(stride), pair(padding))
    pointwise = groups == 1 and weight.shape[2:] == pair(stride) == (1, 1)
    if pointwise and pair(padding) == (0, 0) and _is_small(input):
        rows = functional.linear(input.permute(0, 2, 3, 1), weight.flatten(1), bias)
        return rows.permute(0, 3, 1, 2)
    return functional.conv2d(input, weight, bias, stride, padding, dilation, groups)


def _mean(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Squeeze-excite's. The gradient of a sum is a view, where a mean's is a copy of the whole map
    in another layout, which is slow to add to the map's other gradient."""
    if x.ndim != 4 or not x.is_floating_point():
        return x.mean(*args, **kwargs)
    total = x.sum(*args, **kwargs)
    return total * (total.numel() / x.numel())


_FASTER: dict[Any, Callable[..., Tensor]] = {functional.conv2d: _convolve, Tensor.mean: _mean}


class FastDepthwise(TorchFunctionMode):
    """Run a forward pass inside it. It sees functional calls too, as timm makes for padding."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return _FASTER.get(func, func)(*args, **kwargs or {})
