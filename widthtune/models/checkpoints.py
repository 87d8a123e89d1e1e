"""Put saved weights into a model, without running any code that the file may hold."""

import argparse
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import isfinite
from pathlib import Path, PosixPath
from types import SimpleNamespace
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from widthtune.errors import WidthtuneError, some
from widthtune.shapes import Size, compact

_WRAPPERS = ("state_dict", "model_state_dict", "model_state", "model", "net")
_SETTINGS = ("hyper_parameters", "config", "args")
# Kept by BatchNorm and by the profiler thop. No output depends on them.
_COUNTERS = ("num_batches_tracked", "total_ops", "total_params")
# What training scripts keep beside the weights: their flags, and a best score from NumPy.
_PLAIN_DATA: list[Any] = [
    argparse.Namespace,
    SimpleNamespace,
    PosixPath,
    np.dtype,
    np.float64().__reduce__()[0],
    *(type(np.dtype(kind)) for kind in ("float32", "float64", "int64")),
]


@dataclass(frozen=True)
class Checkpoint:
    """The weights, and what the file says of how they were trained."""

    path: Path
    weights: dict[str, Tensor]
    resolution: Size | None
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    classes: tuple[str, ...] | None
    from_timm: bool  # whose training script sorts classes in its own way


def read_checkpoint(path: Path) -> Checkpoint:
    """A state dict, bare or wrapped as timm, Lightning and other training scripts do."""
    state, said = _read(path), dict[str, Any]()
    while key := next((key for key in _WRAPPERS if isinstance(state.get(key), Mapping)), None):
        said |= state
        state = state[key]
    weights = {name: value for name, value in state.items() if isinstance(value, Tensor)}
    if not weights:
        raise WidthtuneError(
            f"{path} holds no weights under {', '.join(_WRAPPERS)} or on their own. Save them "
            "with torch.save(model.state_dict(), path)."
        )
    for part in [said.get(key) for key in _SETTINGS]:
        said |= part if isinstance(part, Mapping) else getattr(part, "__dict__", {})
    if isinstance(numbered := said.get("class_to_idx"), Mapping):
        said["classes"] = sorted(numbered, key=numbered.__getitem__)
    size = _first(said, int, "input_size", "img_size", "image_size", "resolution")
    classes = _first(said, str, "classes", "class_names")
    return Checkpoint(
        path,
        weights,
        compact((size[-2:][0], size[-1])) if size else None,
        _first(said, int | float, "mean"),
        _first(said, int | float, "std"),
        classes if classes and len(classes) > 1 else None,
        {"arch", "version", "args"} <= said.keys(),
    )


def _read(path: Path) -> Mapping[str, Any]:
    if not path.is_file():
        raise WidthtuneError(
            f"There is no file {path}. Name a checkpoint, or the folder that `train` printed."
        )
    callers = torch.serialization.get_safe_globals()  # would be struck off with ours afterwards
    with torch.serialization.safe_globals([kind for kind in _PLAIN_DATA if kind not in callers]):
        try:
            if path.suffix.lower() == ".safetensors":
                return safetensors.torch.load_file(path)
            return dict(torch.load(path, map_location="cpu", weights_only=True))
        except Exception as error:
            fault = "is damaged, or is no state dict"
            with suppress(Exception):
                if kinds := torch.serialization.get_unsafe_globals_in_checkpoint(path):
                    fault = (
                        f"holds Python objects ({some(sorted(kinds))}), which are not loaded as "
                        "they can run code"
                    )
            raise WidthtuneError(
                f"{path} {fault}. Save it with torch.save(model.state_dict(), path)."
            ) from error


def _first(said: Mapping[str, Any], kind: Any, *keys: str) -> tuple[Any, ...] | None:
    """The first of these entries that is a value of that kind, or a list of them."""
    for value in map(said.get, keys):
        values = tuple(value) if isinstance(value, list | tuple) else (value,)
        if values and all(isinstance(one, kind) for one in values):
            return values
    return None


def per_channel(name: str, values: Any, channels: int) -> tuple[float, ...]:
    """A mean or a deviation, from one number or one for each channel."""
    try:
        found = np.array(values.split(",") if isinstance(values, str) else values, float)
        numbers = tuple(np.broadcast_to(found.ravel(), channels).tolist())
    except TypeError, ValueError:
        numbers = ()
    if not numbers or not all(isfinite(n) and (n > 0 or name == "mean") for n in numbers):
        raise WidthtuneError(
            f"{name} must be one number or {channels}, such as 0.5, and std above 0; not "
            f"{values!r}. Give --{name} so."
        )
    if max(numbers) > 5:
        raise WidthtuneError(
            f"{name} is for pixels from 0 to 1, so {values!r} is too large. Give --mean and --std "
            "divided by 255."
        )
    return numbers


def misfit(saved: Collection[str], wanted: Collection[str]) -> str | None:
    """How the names of saved tensors differ from a model's, if they do."""
    faults = []
    if missing := [name for name in wanted if name not in saved]:
        faults.append(f"it lacks {some(missing, 3)}")
    if spare := [name for name in saved if name not in wanted]:
        faults.append(f"it has spare tensors, {some(spare, 3)}")
    return "; ".join(faults) or None


def load_weights(model: nn.Module, checkpoint: Checkpoint) -> list[str]:
    """All of them or none. Names may carry a prefix, as DataParallel and Lightning add one.

    Returns the names outside that prefix, which belong to whatever wrapped the model.
    """
    stored = model.state_dict()
    wanted = {name: tensor for name, tensor in stored.items() if not name.endswith(_COUNTERS)}
    state = {name: t for name, t in checkpoint.weights.items() if not name.endswith(_COUNTERS)}
    first = next(iter(wanted))
    prefixes = [name.removesuffix(first) for name in state if f".{name}".endswith(f".{first}")]
    prefix = max(prefixes, key=lambda p: sum(p + name in state for name in wanted), default="")
    computed = dict(model.named_buffers()).keys() - stored.keys()  # older releases saved these too
    inside = {name.removeprefix(prefix): t for name, t in state.items() if name.startswith(prefix)}
    found = {name: tensor for name, tensor in inside.items() if name not in computed}
    shapes = (
        f"{name} has shape {tuple(found[name].shape)}, where {tuple(tensor.shape)} is needed"
        for name, tensor in wanted.items()
        if found[name].shape != tensor.shape
    )
    if fault := misfit(found, wanted) or next(shapes, None):
        raise WidthtuneError(
            f"{checkpoint.path} does not fit the model: {fault}. Check --model, --width and "
            "--resolution, and the data's classes."
        )
    model.load_state_dict(stored | found)
    return [name for name in state if not name.startswith(prefix)]
