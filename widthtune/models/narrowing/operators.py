"""What torch's operators do to channels. One that is not known is taken to mix them all."""

import re

import torch

from widthtune.models.narrowing.trace import Trace
from widthtune.models.steps import REGROUPING, Step

MOVES = REGROUPING | {
    *("expand", "slice", "select", "split", "split_with_sizes", "unbind", "cat", "stack", "roll"),
    *("flip", "repeat", "index", "index_select", "embedding", "unfold"),
    *("channel_shuffle", "pixel_shuffle", "pixel_unshuffle"),
}
# These mix channels, but treat all alike whatever their order.
SYMMETRIC = {
    *("sum", "mean", "var", "std", "var_mean", "std_mean", "max", "min", "amax", "amin", "norm"),
    *("linalg_vector_norm", "_weight_norm_interface", "_softmax", "_safe_softmax", "_log_softmax"),
}
_UNTAGGED_POINTWISE = {
    *("copy", "_to_copy", "fill", "zero", "bernoulli", "uniform", "normal", "floor_divide"),
    *("_prelu_kernel", "hardswish", "log_sigmoid_forward", "rrelu_with_noise"),
}
_COPIES = {"clone", "alias", "detach", "as_strided"}


def is_norm(op: str) -> bool:
    return any(f"{kind}_norm" in op for kind in ("batch", "group", "layer"))


def is_copy(step: Step, trace: Trace) -> bool:
    """Whether such a step is taken at all depends on how a tensor lies in memory."""
    return step.op in _COPIES and trace.shape(step.before[0]) == trace.shape(step.after[0])


def mixed_axes(step: Step) -> list[int]:
    """The positions of the axes along which an operator mixes its first input."""
    if torch.Tag.pointwise in step.func.tags or step.op in _UNTAGGED_POINTWISE:
        return []
    every = [*range(len(step.before[0]))]
    if step.op == "constant_pad_nd":
        return [every[-1 - side // 2] for side, pad in enumerate(step.arguments["pad"]) if pad]
    if spatial := re.search(r"(\d)d", step.op):
        return every[-int(spatial[1]) :]
    dim = step.arguments.get("dim")
    dims = [dim] if isinstance(dim, int) else dim
    return [every[dim] for dim in dims] if dims and every else every
