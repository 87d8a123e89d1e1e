"""Record which tensor axes of a network are tied to each other, from one forward pass.

Every axis of every tensor is a number. Operators say three things about them: two axes are the
same; two differ in size but must grow in proportion (concatenation, slicing); or one group of
axes is a regrouping of another (reshape, grouped convolution). No model family is named here.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from widthtune.flow import tensors
from widthtune.models.steps import MATMULS, REGROUPING, Axes, Step, describe, permutation

INPUT, OUTPUT, TABLE, SHAPE = "input", "output", "table", "shape"

_SLIVER = 5


class Couplings(TorchDispatchMode):
    def __init__(self, running: list[str]) -> None:
        super().__init__()
        self.running = running
        self.sizes: list[int] = []
        self.tied = DisjointSet()
        self.pinned: dict[int, str] = {}
        self.products: list[tuple[Axes, Axes]] = []
        self.produced: dict[int, str] = {}  # the axes that layers make, and by which layer
        self.consumed: set[int] = set()
        self.attending: set[str] = set()  # modules that multiply two activations
        self.extra: dict[int, int] = {}  # how much of an axis is not width
        self.groups: dict[str, int] = {}
        self.touched: dict[str, list[int]] = {}
        self.steps: list[Step] = []
        self._labels = WeakIdKeyDictionary()
        self._live = WeakIdKeyDictionary()  # tensors that depend on the input

    def new(self, size: int, pin: str | None = None) -> int:
        axis = len(self.sizes)
        self.sizes.append(size)
        self.tied.add(axis)
        if pin or size <= 1:
            self.pinned[axis] = pin or SHAPE
        return axis

    def label(self, tensor: Tensor, pin: str | None = None) -> Axes:
        axes = tuple(self.new(size, pin) for size in tensor.shape)
        self._labels[tensor] = axes
        return axes

    def start(self, example: Tensor) -> None:
        self.label(example, INPUT)
        self._live[example] = True

    def of(self, tensor: Tensor) -> Axes:
        """A tensor's axes. One that came from nowhere is a constant, which can't be resized."""
        return self._labels[tensor] if tensor in self._labels else self.label(tensor, TABLE)

    def pin(self, axes: Iterable[int], reason: str) -> None:
        for axis in axes:
            self.pinned.setdefault(axis, reason)

    def tie(self, left: Iterable[int], right: Iterable[int]) -> None:
        """Pairwise, these axes grow in proportion. An axis of size 1 is broadcast, so is free."""
        for a, b in zip(left, right, strict=False):
            if self.sizes[a] > 1 and self.sizes[b] > 1:
                self.tied.merge(a, b)

    def regroup(self, left: Iterable[int], right: Iterable[int]) -> None:
        """Cut a reshape into the shortest runs of axes that have equal products."""
        queues = [[axis for axis in side if self.sizes[axis] > 1] for side in (left, right)]
        runs: list[list[int]] = [[], []]
        products = [1, 1]
        while queues[side := int(products[1] < products[0])]:
            runs[side].append(queues[side].pop(0))
            products[side] *= self.sizes[runs[side][-1]]
            if products[0] == products[1]:
                if len(runs[0]) == len(runs[1]) == 1:
                    self.tie(*runs)
                else:
                    self.products.append((tuple(runs[0]), tuple(runs[1])))
                runs = [[], []]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        inputs = tensors((args, kwargs))
        before = [self.of(tensor) for tensor in inputs]
        result = func(*args, **kwargs)
        outputs = tensors(result)
        if not outputs:
            return result
        op, named = describe(func, args, kwargs)
        for position, output in enumerate(outputs):
            # A second result is a statistic or an index, unless the operator returns a list.
            counts = position == 0 or isinstance(result, list)
            after = tuple(self.new(size) for size in output.shape)
            if op in ("arange", "linspace", "logspace", "eye"):
                self.pin(after, TABLE)
            elif counts and inputs and not op.startswith("new_"):
                self._rule(op)(op, named, before, after)
            self._labels[output] = after
            self.touched.setdefault(self.running[-1], []).extend(after)
        self.touched[self.running[-1]].extend(axis for axes in before for axis in axes)
        live = [tensor in self._live for tensor in inputs]
        kept = {name: tree_map_only(Tensor, self._kept, value) for name, value in named.items()}
        made = [*map(self.of, outputs)]
        self.steps.append(Step(func, op, self.running[-1], kept, before, live, made))
        if any(live):
            self._live.update((output, True) for output in outputs)
        return result

    def _kept(self, tensor: Tensor) -> Any:
        if not tensor.ndim and tensor not in self._live:
            return tensor.item() if tensor.is_floating_point() else tensor
        return None if tensor.is_floating_point() else tensor

    def _rule(self, op: str) -> Callable[[str, dict[str, Any], Sequence[Axes], Axes], None]:
        if op == "convolution":
            return self._convolution
        if op in MATMULS:
            return self._matmul
        if "batch_norm" in op or "group_norm" in op:
            return self._norm
        if op in ("index", "index_select", "embedding"):
            return self._lookup
        return self._aligned

    def _aligned(self, op: str, named: dict[str, Any], before: Sequence[Axes], after: Axes) -> None:
        """Bring the inputs' axes into the output's order, then tie them from the last one back."""
        first = list(before[0])
        if op in REGROUPING:
            return self.regroup(first, after)
        if order := permutation(op, named, len(first)):
            first = [first[dim] for dim in order]
        elif op == "split_with_sizes":
            # A sliver cut from a width, such as one channel a gate, is a count and stays as it is.
            dim, parts = named["dim"], named["split_sizes"]
            slivers = [part for part in parts if part <= _SLIVER and 4 * part < max(parts)]
            self.extra[first[dim]] = sum(slivers)
            if self.sizes[after[dim]] in slivers:
                self.pin([after[dim]], SHAPE)
                first[dim] = after[dim]
        elif op == "stack":
            self.pin([after[named["dim"]]], SHAPE)
            after = tuple(a for dim, a in enumerate(after) if dim != named["dim"] % len(after))
        elif op in ("unfold", "im2col", "col2im"):
            self.pin((*first[2:], *after[2:]) if op != "unfold" else after[-1:], SHAPE)
            return self.tie(first, after if op == "unfold" else after[:2])
        elif len(after) < len(first):
            dims = named.get("dim") or 0
            dropped = {dim % len(first) for dim in (dims if isinstance(dims, list) else [dims])}
            first = [axis for dim, axis in enumerate(first) if dim not in dropped]
        for axes in (first, *before[1:]):
            self.tie(reversed(axes), reversed(after))

    def _grouped(self, whole: int, groups: int, part: int | None = None) -> None:
        if part is None:
            part = self.new(self.sizes[whole] // self.sizes[groups])
        self.regroup([whole], [groups, part])

    def _layer(self, consumed: int, produced: int, weight: Tensor) -> None:
        if weight in self._live:
            self.attending.add(self.running[-1])
        else:
            self.consumed.add(consumed)
            self.produced[produced] = self.running[-1]

    def _convolution(
        self, _: str, named: dict[str, Any], before: Sequence[Axes], after: Axes
    ) -> None:
        source, weight = before[:2]
        whole, divided = (source, after) if named["transposed"] else (after, source)
        groups = self.groups[self.running[-1]] = self.new(named["groups"])
        self.tie([whole[1]], weight[:1])
        self._grouped(divided[1], groups, weight[1])
        self._grouped(whole[1], groups)
        for bias in before[2:]:
            self.tie(bias, after[1:])
        self.tie((source[0], *source[2:]), (after[0], *after[2:]))
        self.pin(weight[2:], SHAPE)
        self._layer(source[1], after[1], named["weight"])

    def _matmul(self, _: str, named: dict[str, Any], before: Sequence[Axes], after: Axes) -> None:
        *bias, left, right = before
        self.tie(left[:-1], after)
        self.tie(right, (*after[:-2], left[-1], after[-1]))
        for axes in bias:
            self.tie(reversed(axes), reversed(after))
        self._layer(left[-1], after[-1], named["mat2" if "mat2" in named else "batch2"])

    def _norm(self, op: str, named: dict[str, Any], before: Sequence[Axes], after: Axes) -> None:
        self.tie(before[0], after)
        for statistic in before[1:]:
            self.tie(statistic, after[1:])
        if "group_norm" in op:
            groups = self.groups[self.running[-1]] = self.new(named["group"])
            self._grouped(after[1], groups)

    def _lookup(self, op: str, named: dict[str, Any], before: Sequence[Axes], after: Axes) -> None:
        """The axes that indices point into are fixed, since the indices are."""
        source = before[0]
        if op == "index":
            dims = [dim for dim, index in enumerate(named["indices"]) if index is not None]
        else:
            dims = [named.get("dim", 0) % len(source)]
        self.pin((source[dim] for dim in dims), TABLE)
        ahead, behind = source[: dims[0]], source[dims[-1] + 1 :]
        self.tie(ahead, after)
        self.tie(reversed(behind), reversed(after))
        self.pin(after[len(ahead) : len(after) - len(behind)], SHAPE)


def varying_axes(tensor: Tensor) -> list[int]:
    """The positions of the axes along which a tensor's values change."""
    return [
        dim
        for dim in range(tensor.ndim)
        if tensor.numel() and not torch.equal(tensor, tensor.narrow(dim, 0, 1).expand_as(tensor))
    ]
