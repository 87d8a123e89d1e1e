"""One call of one of torch's operators, as `Couplings` records it."""

from dataclasses import dataclass
from typing import Any

Axes = tuple[int, ...]

REGROUPING = {"view", "_unsafe_view", "reshape", "_reshape_alias", "squeeze", "unsqueeze"}
MATMULS = {"mm", "addmm", "bmm", "baddbmm"}


@dataclass(frozen=True)
class Step:
    """One operator's call. Of the tensors in `arguments`, only indices and numbers are kept."""

    func: Any
    op: str
    layer: str
    arguments: dict[str, Any]
    before: list[Axes]
    live: list[bool]  # which of them depend on the input
    after: list[Axes]


def describe(func: Any, args: Any, kwargs: Any) -> tuple[str, dict[str, Any]]:
    """An operator's name, and all its arguments by name."""
    named = {spec.name: spec.default_value for spec in func._schema.arguments}
    named |= dict(zip(named, args, strict=False)) | kwargs
    return func.overloadpacket.__name__.rstrip("_"), named


def permutation(op: str, named: dict[str, Any], ndim: int) -> list[int] | None:
    """Where each axis of the result comes from, if the operator only reorders axes."""
    order = list(range(ndim))
    if op == "transpose":
        a, b = named["dim0"], named["dim1"]
        order[a], order[b] = order[b], order[a]
        return order
    if op == "permute":
        return [order[dim] for dim in named["dims"]]
    return order[::-1] if op == "t" else None
