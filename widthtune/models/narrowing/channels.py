"""Follow each channel through the steps that `Couplings` recorded.

An axis is a width if its size differs between the wide and the narrow network. Each width of a
tensor has `ids`, which broadcast to the tensor and number the channel of every element. Operators
that move data are run on the ids, and those that combine data join them.
"""

from dataclasses import dataclass
from math import prod

import torch
from torch import Tensor

from widthtune.flow import tensors
from widthtune.models.narrowing.numbering import Numbering, along, compact
from widthtune.models.narrowing.operators import MOVES, SYMMETRIC, is_copy, is_norm, mixed_axes
from widthtune.models.narrowing.trace import Trace
from widthtune.models.sizing import Unscalable
from widthtune.models.steps import MATMULS, REGROUPING, Axes, Step, permutation

Ids = dict[int, Tensor]  # by the position of the width among the tensor's axes


@dataclass(frozen=True)
class Site:
    """A matrix product, convolution or norm, with the ids of what it reads and writes, if widths.
    What is read is laid out as groups × channels."""

    step: Step
    read: Tensor | None = None
    written: Tensor | None = None
    queries: Tensor | None = None  # what `read` is multiplied by, where that is no weight


class Channels(Numbering):
    def __init__(self, trace: Trace, twin: Trace) -> None:
        super().__init__()
        self.trace, self.twin = trace, twin
        self.sites: list[Site] = []
        self.lost: list[str] = []  # modules that do something to channels that we can't follow
        self._widths: set[int] = set()
        self._ids: dict[Axes, Ids] = {}
        for name, axes in trace.state.items():
            self._compare([axes], [twin.state[name]])
            for ids in self._of(axes).values():
                places = torch.tensor(0)
                if name in trace.tables | twin.tables:  # each frequency goes with its like
                    longest = max(len(ids), *twin.shape(twin.state[name]))
                    places = torch.arange(len(ids)) * longest // len(ids)
                self.mark(ids, places)
        twins = (step for step in twin.steps if not is_copy(step, twin))
        for step in trace.steps:
            if is_copy(step, trace):
                (old, *_), (new,) = step.before, step.after
                self._widths |= {b for a, b in zip(old, new, strict=True) if a in self._widths}
                self._ids[new] = self._of(old)
                continue
            other = next(twins, None)
            if other is None or [*map(len, step.after)] != [*map(len, other.after)]:
                raise Unscalable(step.layer, "takes another path when it is narrow")
            self._compare(step.before + step.after, other.before + other.after)
            self._follow(step, other)
        self.state = {name: self._of(axes) for name, axes in trace.state.items()}

    def _compare(self, ours: list[Axes], theirs: list[Axes]) -> None:
        for a, b in zip(sum(ours, ()), sum(theirs, ()), strict=False):
            if self.trace.sizes[a] != self.twin.sizes[b]:
                self._widths.add(a)

    def _dims(self, axes: Axes) -> list[int]:
        return [dim for dim, axis in enumerate(axes) if axis in self._widths]

    def _of(self, axes: Axes) -> Ids:
        """A width that nothing has led to is new."""
        known = self._ids.setdefault(axes, {})
        for dim in self._dims(axes):
            if dim not in known:
                known[dim] = along(self.new(self.trace.sizes[axes[dim]]), dim, len(axes))
        return known

    def _follow(self, step: Step, twin: Step) -> None:
        if not step.before or step.op.startswith("new_") or step.op.endswith("_like"):
            return
        first = step.before[0]
        if order := permutation(step.op, step.arguments, len(first)):
            moved = {order.index(dim): ids.permute(order) for dim, ids in self._of(first).items()}
            self._ids[step.after[0]] = moved
        elif step.op in MOVES:
            self._move(step)
        elif step.op in ("im2col", "col2im"):
            self._patches(step)
        elif step.op == "convolution":
            self._convolution(step)
        elif step.op in MATMULS:
            self._matmul(step)
        elif is_norm(step.op):
            self._norm(step, twin)
        else:
            self._other(step)

    def _move(self, step: Step) -> None:
        many = step.op in ("cat", "stack")
        sources = [axes for axes in step.before if len(axes) == len(step.before[0])]
        sources = sources if many else sources[:1]
        dims = sorted({dim for axes in sources for dim in self._dims(axes)})
        for rank, dim in enumerate(dims):
            spread = []
            for axes in sources:
                if (ids := self._of(axes).get(dim)) is None:  # the image, say, beside a width
                    ids = along(self.new(self.trace.sizes[axes[dim]]), dim, len(axes))
                    self.mark(ids, ids - ids.min())
                spread.append(ids.expand(self.trace.shape(axes)))
            if step.op in REGROUPING:
                made = spread[0].reshape(self.trace.shape(step.after[0]))
            else:
                _, *rest = step.arguments.items()
                made = step.func(spread if many else spread[0], **dict(rest))
            for axes, ids in zip(step.after, tensors(made), strict=True):
                if not ids.numel():
                    continue
                ids, widths = compact(ids), self._dims(axes)
                fixed = [1 if dim in widths else size for dim, size in enumerate(ids.shape)]
                self.mark(ids, torch.arange(prod(fixed)).view(fixed))
                if len(widths) == len(dims):
                    self._ids.setdefault(axes, {})[widths[rank]] = ids
                elif widths:
                    self.lost.append(step.layer)

    def _combine(self, step: Step, operands: list[Ids], axes: Axes) -> None:
        """Line the operands up with a result from the last axis back, and join what meets."""
        shape, made = self.trace.shape(axes), self._ids.setdefault(axes, {})
        for dim, ids in (item for operand in operands for item in operand.items()):
            dim += len(axes) - ids.ndim
            if dim < 0 or axes[dim] not in self._widths or ids.ndim > len(axes):
                continue
            ids = ids[(None,) * (len(axes) - ids.ndim)]
            if ids.shape[dim] not in (1, shape[dim]):
                self.lost.append(step.layer)
                continue
            for other, size in enumerate(shape):
                if ids.shape[other] != size:
                    ids = self.merge(ids, other)
            if made.setdefault(dim, ids) is not ids:
                self.join(made[dim], ids)

    def _across(self, operand: Ids, dims: list[int]) -> Ids:
        """What an operator mixes along `dims` stays together, unless that is the width itself."""
        mixed = dict(operand)
        for own in operand:
            for dim in set(dims) - {own}:
                mixed[own] = self.merge(mixed[own], dim)
        return mixed

    def _patches(self, step: Step) -> None:
        """`unfold` spreads each channel over the places of a patch, and `fold` gathers them."""
        (source,), (axes,) = step.before, step.after
        known = self._across(self._of(source), [*range(2, len(source))])
        if 1 in known:
            ids, size = known.pop(1).flatten(1), self.trace.sizes[axes[1]]
            ids = ids.repeat_interleave(max(1, size // ids.shape[1]), 1).unflatten(1, (size, -1))
            self._ids[axes] = {1: self.merge(ids, 2).view(len(ids), size, *[1] * (len(axes) - 2))}
        if known:
            self.lost.append(step.layer)

    def _grouped(self, ids: Tensor, groups: int, dropped: bool) -> Tensor:
        """Either whole groups are `dropped`, or each keeps equally many channels."""
        ids = ids.reshape(groups, -1)
        if dropped:
            self.merge(ids, 1)
        else:
            self.mark(ids, torch.arange(groups)[:, None])
        return ids

    def _convolution(self, step: Step) -> None:
        source, weight, *bias = step.before
        groups, known = step.arguments["groups"], self._of(weight)
        dropped = 1 not in known and {source[1], step.after[0][1]} <= self._widths
        whole = self._grouped(known[0], groups, dropped) if 0 in known else None
        divided = None
        if 1 in known:
            if len(known[1]) < groups and weight in self.trace.state.values():
                # Each group keeps its own inputs, unless the weight is computed from another.
                more = self.new((groups - 1) * known[1].numel()).view(-1, *known[1].shape[1:])
                known[1] = torch.cat([known[1], more])
            divided = self._grouped(known[1].flatten(1).expand(groups, -1), groups, False)
        elif dropped and whole is not None:
            divided = whole[:, :1].expand(-1, self.trace.sizes[weight[1]])
        read, written = (whole, divided) if step.arguments["transposed"] else (divided, whole)
        passing = self._across(self._of(source), [*range(1, len(source))])
        if read is not None and 1 in passing:
            self.join(passing.pop(1), along(read, 1, len(source)))
            self.forbid_mixing(read)
        if any(passing):  # a width other than the batch's, so the kernel slides along channels
            self.lost.append(step.layer)
        made = [ids for ids in (written, *(self._of(b).get(0) for b in bias)) if ids is not None]
        placed = [{1: along(ids, 1, len(source))} for ids in made]
        self._combine(step, [*placed, passing], step.after[0])
        self.sites.append(Site(step, None if dropped else read, written))

    def _matmul(self, step: Step) -> None:
        *bias, left, right = map(dict, map(self._of, step.before))
        last = len(step.after[0]) - 1
        site = Site(step, written=right.get(last))
        if last in left and last - 1 in right:
            queries, read = torch.broadcast_tensors(
                self.merge(left.pop(last), last - 1), self.merge(right.pop(last - 1), last).mT
            )
            queries, read = queries.flatten(0, -2), read.flatten(0, -2)
            if is_layer := last == 1 and not step.live[-1]:
                self.forbid_mixing(read)
            self.join(queries, read, product=not is_layer)
            both = torch.cat([queries, read], 1)
            heads = len(both.unique(dim=0))
            if torch.equal(both, both[:heads].repeat(len(both) // heads, 1)):  # image by image
                site = Site(step, read[:heads], site.written, None if is_layer else queries[:heads])
            else:
                self.lost.append(step.layer)
        operands = [self._across(right, [last - 1]), self._across(left, [last]), *bias]
        self._combine(step, operands, step.after[0])
        self.sites.append(site)

    def _norm(self, step: Step, twin: Step) -> None:
        (source, *own), ndim = map(self._of, step.before), len(step.after[0])
        written = own[0].get(0) if own else None
        if "layer" in step.op:
            mixed = [*range(ndim - len(step.arguments["normalized_shape"]), ndim)]
        else:
            mixed = [0, *range(2, ndim)]
            own = [{1: along(ids, 1, ndim)} for vector in own for ids in vector.values()]
        source = self._across(source, mixed)
        if "group" in step.op and 1 in source:
            groups = step.arguments["group"]
            self._grouped(source[1], groups, groups != twin.arguments["group"])
        for ids in source.values():
            self.forbid_mixing(ids)
        self._combine(step, [source, *own], step.after[0])
        self.sites.append(Site(step, written=written))

    def _other(self, step: Step) -> None:
        operands, ndim = [*map(self._of, step.before)], len(step.before[0])
        scaling = step.op in ("mul", "div") and not any(step.before[1:])
        if not scaling and not (step.op == "add" and len(operands) == 2 and all(operands)):
            for ids in (ids for operand in operands for ids in operand.values()):
                self.forbid_mixing(ids)
        dims = mixed_axes(step)
        if step.op not in SYMMETRIC and set(dims) & set(operands[0]):
            self.lost.append(step.layer)
        mixed = self._across(operands[0], dims)
        if len(step.after[0]) < ndim:
            left = [dim for dim in range(ndim) if dim not in dims]
            mixed = {left.index(own): mixed[own].squeeze(dims) for own in mixed if own in left}
        for axes in step.after:
            self._combine(step, [mixed, *operands[1:]], axes)
