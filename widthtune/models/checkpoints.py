"""Put saved weights into a model, without running any code that the file may hold."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from widthtune.errors import WidthtuneError, first_line

_WRAPPERS = ("state_dict", "model_state_dict", "model", "net")


def read_weights(path: Path) -> dict[str, Tensor]:
    """A state dict, bare or wrapped as training scripts and Lightning do."""
    if not path.is_file():
        raise WidthtuneError(f"There is no file {path}. Name a checkpoint.")
    try:
        state: Any = (
            safetensors.torch.load_file(path)
            if path.suffix.lower() == ".safetensors"
            else torch.load(path, map_location="cpu", weights_only=True)
        )
        while key := next((key for key in _WRAPPERS if isinstance(state.get(key), Mapping)), None):
            state = state[key]
        return {name: value for name, value in state.items() if isinstance(value, Tensor)}
    except Exception as error:
        raise WidthtuneError(
            f"{path} is damaged, or holds Python objects, which are not loaded as they can run "
            f"code ({first_line(error)[:40]}). Save it with torch.save(model.state_dict(), path)."
        ) from error


def load_weights(model: nn.Module, state: Mapping[str, Tensor], source: Path) -> None:
    """Names may carry a prefix, as DataParallel, torch.compile and Lightning add one."""
    wanted = model.state_dict()
    first = next(iter(wanted))
    prefixes = [name.removesuffix(first) for name in state if f".{name}".endswith(f".{first}")]
    prefix = max(prefixes, key=lambda p: sum(p + name in state for name in wanted), default="")
    for name, tensor in wanted.items():
        found = state.get(prefix + name)
        if found is None or found.shape != tensor.shape:
            has = "is missing" if found is None else f"has shape {tuple(found.shape)}"
            raise WidthtuneError(
                f"{source} does not fit the model: {name} {has}, where {tuple(tensor.shape)} is "
                "needed. Check --model, --width and --resolution, and the data's classes."
            )
    model.load_state_dict({name: state[prefix + name] for name in wanted})
