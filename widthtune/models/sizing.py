"""From couplings to new sizes: which axes are widths, and what each becomes."""

from collections import Counter, defaultdict
from math import floor, gcd

from scipy.cluster.hierarchy import DisjointSet

from widthtune.models.axes import INPUT, OUTPUT, TABLE, Couplings

# A channel count may miss its target by this share, or by this many channels, and no more.
SLACK, SLACK_CHANNELS = 0.25, 4
# It moves to a multiple of 8, or else of 4 or 2, if that is within this share of its target.
ROUNDING = 0.1


class Unscalable(Exception):
    def __init__(self, layer: str, reason: str) -> None:
        super().__init__(f"{f'layer {layer}' if layer else 'its own forward method'} {reason}")


def round_channels(target: float) -> int:
    for multiple in (8, 4, 2):
        rounded = floor(target / multiple + 0.5) * multiple
        if abs(rounded - target) <= ROUNDING * target:
            return rounded
    return max(1, floor(target + 0.5))


class Widths:
    """Every layer's output is a width, unless the input, the output or a constant fixes it.

    Where a width is split in factors (heads × channels per head), one factor takes the change:
    one that was a width before it was folded away, else the one that can move in the finest
    steps or, with `outermost`, the first.
    """

    def __init__(self, couplings: Couplings, outermost: bool) -> None:
        self.couplings = couplings
        family = self._family = [couplings.tied[axis] for axis in range(len(couplings.sizes))]
        self._step: dict[int, int] = defaultdict(int)
        extra = {(family[axis], couplings.sizes[axis]): n for axis, n in couplings.extra.items()}
        self._extra = [extra.get(key, 0) for key in zip(family, couplings.sizes, strict=True)]
        for axis, size in enumerate(couplings.sizes):
            self._step[family[axis]] = gcd(self._step[family[axis]], size - self._extra[axis])
        self._products = list(
            dict.fromkeys(
                (tuple(family[a] for a in left), tuple(family[a] for a in right))
                for left, right in couplings.products
            )
        )
        self._uses = defaultdict(list)
        for index, (left, right) in enumerate(self._products):
            for member in (*left, *right):
                self._uses[member].append(index)
        self._scales: dict[int, bool] = {}
        self._choices: dict[int, list[int]] = {}
        self._origin: dict[int, tuple[int, bool]] = {}  # a folded width, and whether it came last
        self._reasons: dict[int, set[str]] = defaultdict(set)  # why a family is fixed
        for axis, reason in couplings.pinned.items():
            self._reasons[family[axis]].add(reason)
        self._settle({family[axis]: False for axis in couplings.pinned})
        for axis in couplings.produced:
            if family[axis] not in self._scales:
                self._settle({family[axis]: True})
            while self._choices:
                self._settle({self._choose(min(self._choices), outermost): True})
        self._refuse_stuck_layers()

    def _choose(self, index: int, outermost: bool) -> int:
        factors = self._choices[index]
        origins = dict(
            self._origin[m] for side in self._products[index] for m in side if m in self._origin
        )
        if returning := [member for member in factors if self._step[member] in origins]:
            chosen = returning[-1 if origins[self._step[returning[0]]] else 0]
        else:
            chosen = factors[0] if outermost else max(factors[::-1], key=self._step.__getitem__)
        self._inherit(chosen, index)
        return chosen

    def _inherit(self, member: int, index: int) -> None:
        """Remember a width that is folded into `member`, to know it when it is unfolded."""
        for side in self._products[index]:
            for width in side:
                if width != member and self._scales.get(width):
                    if width in self._origin:
                        self._origin[member] = self._origin[width]
                    elif len(side) > 1:
                        self._origin[member] = self._step[width], width == side[-1]

    def _settle(self, facts: dict[int, bool]) -> None:
        """Follow facts through the reshapes: both sides of one hold equally many widths."""
        self._scales |= facts
        queue = list(facts)
        while queue:
            for index in self._uses[queue.pop()]:
                self._choices.pop(index, None)
                left, right = map(Counter, self._products[index])
                for one, other in ((left - right, right - left), (right - left, left - right)):
                    open_ = [member for member in other if member not in self._scales]
                    due = self._count(one) - self._count(other)
                    if not open_ or (due <= 0 and any(m not in self._scales for m in one)):
                        continue
                    if 0 < due < len(open_):
                        self._choices[index] = open_
                    else:
                        self._scales |= dict.fromkeys(open_, due > 0)
                        queue += open_
                        if due > 0:
                            self._inherit(open_[0], index)
                        for member in open_ if due <= 0 else ():
                            self._reasons[member].update(*(self._reasons[m] for m in one))
                        break

    def _count(self, members: Counter[int]) -> int:
        return sum(times for member, times in members.items() if self._scales.get(member))

    def scales(self, axis: int) -> bool:
        return self._scales.get(self._family[axis], False)

    def _refuse_stuck_layers(self) -> None:
        couplings, family = self.couplings, self._family
        consumed = {family[axis] for axis in couplings.consumed}
        for axis, layer in couplings.produced.items():
            reasons = self._reasons[family[axis]]
            if INPUT in reasons:  # such as the tokens, which are no width at all
                continue
            if TABLE in reasons and OUTPUT not in reasons:
                raise Unscalable(layer, "shares its channels with a table of constants")
            if OUTPUT in reasons and family[axis] in consumed:
                raise Unscalable(layer, "shares its channels with the model's output")
        if not any(map(self.scales, couplings.produced)):
            raise Unscalable("", "has no hidden convolution or linear layer")

    def at(self, width: float) -> list[int]:
        """The new size of every axis.

        Widths that depend on each other are multiples of one unit. Only the unit is rounded,
        so every sum and product among them still holds.
        """
        couplings, family = self.couplings, self._family
        linked = DisjointSet(member for member, scales in self._scales.items() if scales)
        related = [[*left, *right] for left, right in self._products]
        # Code may use one tensor's size for another's (`x.shape[1]`), which no operator shows.
        for axes in couplings.touched.values():
            equal = defaultdict(list)
            for axis in axes:
                equal[couplings.sizes[axis]].append(family[axis])
            related += equal.values()
        for group in related:
            members = [member for member in group if member in linked]
            for member in members[1:]:
                linked.merge(members[0], member)
        units: dict[int, tuple[int, int]] = {}
        for subset in linked.subsets():
            unit = gcd(*(self._step[member] for member in subset))
            units |= dict.fromkeys(subset, (unit, round_channels(unit * width)))
        sizes = []
        for axis, size in enumerate(couplings.sizes):
            old, new = units.get(family[axis], (1, 1))
            sizes.append((size - self._extra[axis]) // old * new + self._extra[axis])
        for axis, layer in couplings.produced.items():
            target = couplings.sizes[axis] * width
            if self.scales(axis) and abs(sizes[axis] - target) > max(
                SLACK * target, SLACK_CHANNELS
            ):
                step = couplings.sizes[axis] // units[family[axis]][0]
                raise Unscalable(
                    layer,
                    f"needs {target:g} channels, but its couplings allow only steps of {step}",
                )
        return sizes
