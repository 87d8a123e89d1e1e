import copy
import random

import pytest
import timm
import torch
from torch import nn

from widthtune.training.depthwise import FastDepthwise


def gradients(layer, x, fast):
    layer, x = copy.deepcopy(layer), x.clone().requires_grad_()
    with FastDepthwise() if fast else torch.enable_grad():
        output = layer(x)
    output.double().sin().sum().backward()
    return output, [x.grad, *(parameter.grad for parameter in layer.parameters())]


@pytest.mark.parametrize("seed", range(40))
def test_gradients_are_torchs_own(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    kernel = rng.choice([1, 2, 3, 5, 7]), rng.choice([1, 3, 5])
    stride, padding = (rng.randint(1, 3), rng.randint(1, 2)), [rng.randrange(k) for k in kernel]
    sides = [max(1, k - 2 * p) + rng.randrange(6) for k, p in zip(kernel, padding, strict=True)]
    layer = nn.Conv2d(6, 6, kernel, stride, padding, groups=6, bias=seed % 2).double()
    x = torch.randn(3, 6, *sides).double()
    x = x.contiguous(memory_format=torch.channels_last) if seed % 3 else x
    (output, ours), (_, theirs) = (gradients(layer, x, fast) for fast in (True, False))
    assert "Depthwise" in output.grad_fn.name()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize(
    "options", [{"dilation": 2}, {"padding": "same"}, {"padding": 3}, {"out_channels": 8}]
)
def test_other_depthwise_layers_are_left_to_torch(options):
    layer = nn.Conv2d(**{"in_channels": 4, "out_channels": 4, "kernel_size": 3} | options, groups=4)
    output, _ = gradients(layer, torch.randn(2, 4, 9, 9), fast=True)
    assert "Depthwise" not in output.grad_fn.name()


@pytest.mark.parametrize("sides", [(1, 1), (3, 5), (9, 9)])
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_pointwise_layers_give_torchs_own_values_in_the_same_layout(sides, layout):
    layer, x = nn.Conv2d(6, 4, 1).double(), torch.randn(3, 6, *sides).double()
    ours, theirs = (gradients(layer, x.contiguous(memory_format=layout), f) for f in (True, False))
    torch.testing.assert_close(ours, theirs)
    assert ours[0].is_contiguous(memory_format=layout)


def test_a_network_with_squeeze_excite_and_its_own_padding_learns_alike():
    torch.manual_seed(0)
    model, x = (
        timm.create_model("tf_mobilenetv3_small_075").double().eval(),
        torch.randn(2, 3, 33, 33),
    )
    torch.testing.assert_close(*(gradients(model, x.double(), fast)[1] for fast in (True, False)))


def test_gradients_in_bfloat16_are_close_to_those_in_float32():
    torch.manual_seed(0)
    layer, x = nn.Conv2d(16, 16, 5, 2, 2, groups=16), torch.randn(8, 16, 12, 12)
    theirs = gradients(layer, x, fast=False)[1]
    with torch.autocast("cpu", torch.bfloat16):
        ours = gradients(layer, x, fast=True)[1]
    assert all((a - b).norm() < 0.02 * b.norm() for a, b in zip(ours, theirs, strict=True))
