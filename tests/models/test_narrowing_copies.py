"""A network whose spare channels are exact copies narrows with its outputs unchanged.

Each wide network is made by hand from a narrow one, and each group of channels is copied in an
order of its own, so that only the right pairing gives the outputs back.
"""

import pytest
import torch
from torch import nn
from torch.nn import functional

from widthtune.models.narrowing.narrow import narrow

pytestmark = pytest.mark.filterwarnings("error::widthtune.models.narrowing.narrow.NotRefitted")


def copies(count, groups=1):
    """Each of `count` channels twice, shuffled within its group."""
    size = count // groups
    return torch.cat([g * size + torch.randperm(2 * size) % size for g in range(groups)])


def blocks(count, size):
    """Whole blocks of channels, such as heads, twice each."""
    return (copies(count // size)[:, None] * size + torch.arange(size)).flatten()


def joined(*parts):
    starts = torch.tensor([0, *(len(part) // 2 for part in parts)]).cumsum(0)
    return torch.cat([part + start for part, start in zip(parts, starts, strict=False)])


def conv(inputs, outputs, kernel=3, **options):
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, **options)


class Net(nn.Module):
    """`layers(c)` builds it for a width of c. `plan()` gives each layer's copies: of its outputs,
    and of the inputs that it sums over."""

    def __init__(self, c):
        super().__init__()
        for name, layer in self.layers(c).items():
            self.add_module(name, layer)


class Residual(Net):
    def layers(self, c):
        return {
            "a": conv(3, c, bias=False), "norm": nn.BatchNorm2d(c), "b": conv(c, c),
            "last": conv(c, c), "out": nn.Linear(c, 5),
        }  # fmt: skip

    def forward(self, x):
        x = self.norm(self.a(x)).relu()
        x = x + self.last(self.b(x).relu())
        return self.out(x.relu().mean((2, 3)))

    def plan():
        s, t = copies(8), copies(8)
        return {"a": (s, None), "norm": (s, None), "b": (t, s), "last": (s, t), "out": (None, s)}


class Concatenated(Net):
    def layers(self, c):
        return {
            "a": conv(3, c), "b": conv(c, 2 * c), "norm": nn.BatchNorm2d(3 * c),
            "out": conv(3 * c, 5),
        }  # fmt: skip

    def forward(self, x):
        x = self.a(x).tanh()
        return self.out(self.norm(torch.cat([self.b(x), x], 1)).tanh())

    def plan():
        s, t = copies(8), copies(16)
        both = joined(t, s)
        return {"a": (s, None), "b": (t, s), "norm": (both, None), "out": (None, both)}


class Gated(Net):
    def layers(self, c):
        return {"a": conv(3, 2 * c), "out": conv(c, 5)}

    def forward(self, x):
        value, gate = self.a(x).chunk(2, 1)
        return self.out(torch.cat([value[:0], value * gate.sigmoid()]))

    def plan():
        s = copies(8)
        return {"a": (joined(s, s), None), "out": (None, s)}


class Depthwise(Net):
    def layers(self, c):
        return {"a": conv(3, c), "b": conv(c, 2 * c, groups=c), "out": conv(2 * c, 5, 1)}

    def forward(self, x):
        return self.out(self.b(self.a(x).relu()).tanh())

    def plan():
        s = copies(8)
        twice = (2 * s[:, None] + torch.arange(2)).flatten()
        return {"a": (s, None), "b": (twice, None), "out": (None, twice)}


class Grouped(Net):
    def layers(self, c):
        return {"a": conv(3, 2 * c), "b": conv(2 * c, 2 * c, groups=2), "out": conv(2 * c, 5)}

    def forward(self, x):
        return self.out(self.b(self.a(x).relu()).tanh())

    def plan():
        s, t = copies(16, 2), copies(16, 2)
        return {"a": (s, None), "b": (t, s), "out": (None, t)}


class WholeGroups(Grouped):
    def layers(self, c):
        return super().layers(c) | {"b": conv(2 * c, 2 * c, groups=c)}

    def plan():
        s = blocks(16, 2)
        return {"a": (s, None), "b": (s, None), "out": (None, s)}


class GroupNormed(Grouped):
    def layers(self, c):
        return super().layers(c) | {"b": nn.GroupNorm(2, 2 * c)}

    def plan():
        s = copies(16, 2)
        return {"a": (s, None), "b": (s, None), "out": (None, s)}


class Shuffled(Net):
    def layers(self, c):
        return {
            "a": conv(3, c),
            "b": conv(3, c),
            "norm": nn.BatchNorm2d(2 * c),
            "out": conv(2 * c, 5),
        }

    def forward(self, x):
        x = torch.cat([self.a(x), self.b(x)], 1).unflatten(1, (2, -1))
        return self.out(self.norm(x.transpose(1, 2).flatten(1, 2)).relu())

    def plan():
        s, t = copies(8), copies(8)
        mixed = torch.stack([2 * s, 2 * t + 1], 1).flatten()
        return {"a": (s, None), "b": (t, None), "norm": (mixed, None), "out": (None, mixed)}


class Excited(Net):
    def layers(self, c):
        return {
            "a": conv(3, c),
            "squeeze": nn.Linear(c, c),
            "excite": nn.Linear(c, c),
            "out": conv(c, 5),
        }

    def forward(self, x):
        x = self.a(x).relu()
        gate = self.excite(self.squeeze(x.mean((2, 3))).tanh()).sigmoid()
        return self.out(x * gate[:, :, None, None])

    def plan():
        s, t = copies(8), copies(8)
        return {"a": (s, None), "squeeze": (t, s), "excite": (s, t), "out": (None, s)}


class Flattened(Net):
    def layers(self, c):
        return {"a": conv(3, c), "b": nn.Linear(64 * c, c), "out": nn.Linear(c, 5)}

    def forward(self, x):
        return self.out(self.b(self.a(x).relu().flatten(1)).tanh())

    def plan():
        s, t = copies(8), copies(8)
        flat = (64 * s[:, None] + torch.arange(64)).flatten()
        return {"a": (s, None), "b": (t, flat), "out": (None, t)}


class Unfolded(Net):
    def layers(self, c):
        return {"a": conv(3, c), "b": nn.Conv1d(4 * c, 4 * c, 1), "out": conv(c, 5)}

    def forward(self, x):
        patches = self.b(functional.unfold(self.a(x).tanh(), 2))
        return self.out(functional.fold(patches, 8, 2).tanh())

    def plan():
        s, t = copies(8), copies(8)
        read, written = ((4 * part[:, None] + torch.arange(4)).flatten() for part in (s, t))
        return {"a": (s, None), "b": (written, read), "out": (None, t)}


class UNet(Net):
    def layers(self, c):
        return {
            "a": conv(3, c), "down": conv(c, 2 * c), "up": nn.ConvTranspose2d(2 * c, c, 2, 2),
            "out": conv(2 * c, 2),
        }  # fmt: skip

    def forward(self, x):
        skip = self.a(x).relu()
        x = self.up(self.down(functional.max_pool2d(skip, 2)).tanh())
        return self.out(torch.cat([skip, x.tanh()], 1))

    def plan():
        s, t, u = copies(8), copies(16), copies(8)
        return {"a": (s, None), "down": (t, s), "up": (u, t), "out": (None, joined(s, u))}


class LayerNormed(Net):
    def layers(self, c):
        return {
            "a": conv(3, c), "norm": nn.LayerNorm(c), "b": nn.Linear(c, 2 * c),
            "last": nn.Linear(2 * c, c), "out": nn.Linear(c, 5),
        }  # fmt: skip

    def forward(self, x):
        x = self.a(x).permute(0, 2, 3, 1)
        return self.out(x + self.last(functional.gelu(self.b(self.norm(x)))))

    def plan():
        s, t = copies(8), copies(16)
        return {"a": (s, None), "norm": (s, None), "b": (t, s), "last": (s, t), "out": (None, s)}


class Attention(Net):
    """Two heads, each of which narrows."""

    def layers(self, c):
        return {"a": conv(3, c), "qkv": nn.Linear(c, 6 * c), "out": nn.Linear(2 * c, 5)}

    def split(self, x):
        return x.unflatten(2, (3, 2, -1))

    def forward(self, x):
        x = self.a(x).flatten(2).transpose(1, 2).contiguous()
        q, k, v = self.split(self.qkv(x)).permute(2, 0, 3, 1, 4)
        return self.out(self.attend(q, k, v).transpose(1, 2).flatten(2))

    def attend(self, q, k, v):
        return functional.scaled_dot_product_attention(q, k, v)

    def plan():
        s, keys, values = copies(8), copies(16, 2), copies(16, 2)
        return {"a": (s, None), "qkv": (joined(keys, keys, values), s), "out": (None, values)}


class ScaledAfterwards(Attention):
    def attend(self, q, k, v):
        return (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v


class WholeHeads(Attention):
    def split(self, x):
        return x.unflatten(2, (3, -1, 2))

    def plan():
        s, heads = copies(8), blocks(16, 2)
        return {"a": (s, None), "qkv": (joined(heads, heads, heads), s), "out": (None, heads)}


class TorchAttention(Net):
    def layers(self, c):
        attention = nn.MultiheadAttention(2 * c, 2, batch_first=True)
        return {"a": conv(3, 2 * c), "attention": attention, "out": nn.Linear(2 * c, 5)}

    def forward(self, x):
        x = self.a(x).flatten(2).transpose(1, 2)
        return self.out(x + self.attention(x, x, x)[0])

    def plan():
        s, keys, values = copies(16), copies(16, 2), copies(16, 2)
        return {
            "a": (s, None), "attention": (joined(keys, keys, values), s),
            "attention.out_proj": (s, values), "out": (None, s),
        }  # fmt: skip


def widened(kind):
    small, wide = kind(8), kind(16)
    plan, state = kind.plan(), {}
    for key, tensor in small.state_dict().items():
        layer = small.get_submodule(path := key.rpartition(".")[0])
        outputs, inputs = plan[path]
        if tensor.ndim == 1:
            tensor = (
                0.5 + torch.rand_like(tensor) if "bias" not in key else torch.randn_like(tensor) / 4
            )
        if transposed := isinstance(layer, nn.ConvTranspose2d) and tensor.ndim > 1:
            tensor = tensor.transpose(0, 1)
        if outputs is not None and tensor.ndim:
            tensor = tensor[outputs]
        if inputs is not None and tensor.ndim > 1:
            groups = getattr(layer, "groups", 1)
            parts = zip(tensor.chunk(groups), inputs.chunk(groups), strict=True)
            tensor = torch.cat([part[:, own % part.shape[1]] for part, own in parts])
        state[key] = tensor.transpose(0, 1) if transposed else tensor
    wide.load_state_dict(state)
    return wide.eval()


KINDS = [
    *(Residual, Concatenated, Gated, Depthwise, Grouped, WholeGroups, GroupNormed, Shuffled),
    *(Excited, Flattened, UNet, LayerNormed, Attention, ScaledAfterwards, WholeHeads),
    *(TorchAttention, Unfolded),
]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", KINDS)
def test_copies_are_dropped_and_the_outputs_stay(kind, seed):
    torch.manual_seed(seed)
    wide, unseen = widened(kind), torch.randn(16, 3, 8, 8)
    small = narrow(wide, 0.5, [torch.randn(64, 3, 8, 8)])
    assert [p.shape for p in small.parameters()] == [p.shape for p in kind(8).parameters()]
    torch.testing.assert_close(small(unseen), wide(unseen), atol=1e-4, rtol=1e-4)
