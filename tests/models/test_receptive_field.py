import torch
from torch import nn

from widthtune.models.receptive_field import ReceptiveField, receptive_fields


def test_each_side_is_the_extent_of_a_units_gradient():
    model = nn.Sequential(
        nn.Conv2d(3, 2, (1, 7)),
        nn.Conv2d(2, 2, 3, stride=(2, 1)),
        nn.AvgPool2d((2, 3), (1, 2)),
        nn.Conv2d(2, 2, (5, 3), dilation=(1, 2)),
    )
    image = torch.randn(1, 3, 32, 64, requires_grad=True)
    fields = receptive_fields(model, image.detach())
    for name, field in fields.items():
        (gradient,) = torch.autograd.grad(model[: int(name) + 1](image)[0, 0, 1, 1], image)
        seen = gradient[0].abs().sum(0).nonzero()
        extent = (seen.amax(0) - seen.amin(0) + 1).tolist()
        assert field.sides == tuple(ReceptiveField(n, n) for n in extent)
    assert len(fields) == 3


def test_equal_sides_are_given_once():
    fields = receptive_fields(nn.Sequential(nn.Conv2d(3, 2, 3)), torch.randn(1, 3, 8, 32))
    assert fields == {"0": ReceptiveField(3, 3)}
