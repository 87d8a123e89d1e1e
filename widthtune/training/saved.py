"""A trained model on disk.

The files hold every tensor and every number that scaling changed. Loading puts them into the
stock model, so it does not depend on how this or a later release would scale it.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from widthtune.data.batches import Preprocess
from widthtune.errors import WidthtuneError, first_line
from widthtune.files import replace_file
from widthtune.models.builder import Builder
from widthtune.models.catalogue import ModelLike, find_family
from widthtune.models.variant import Variant
from widthtune.records import FORMAT, plain, read_json, typed, write_json
from widthtune.saturation.profile import Profile
from widthtune.training.recipe import Recipe
from widthtune.training.task import Task

WEIGHTS, CARD, NUMBERS = "model.safetensors", "model.json", "numbers.json"


@dataclass(frozen=True)
class Trained(Variant):
    """What `train` did, and where it put the model."""

    task: Task
    params: int
    macs: int
    accuracy: float
    balanced_accuracy: float
    recipe: Recipe
    epochs: float
    seconds: float
    classes: tuple[str, ...]
    preprocess: Preprocess
    profile: Profile
    directory: Path

    def to_dict(self) -> dict[str, Any]:
        headline = {"model": self.task.model_name, "input": self.input, "steps": self.recipe.steps}
        return {"format": FORMAT, **headline, **plain(self)}


class Loaded(NamedTuple):
    model: nn.Module  # on the CPU, in evaluation mode
    preprocess: Preprocess
    classes: tuple[str, ...]


def _state(model: nn.Module) -> dict[str, Tensor]:
    return dict(model.named_parameters()) | dict(model.named_buffers())


def _numbers(module: nn.Module) -> dict[str, Any]:
    def simple(value: Any) -> bool:
        return (
            all(map(simple, value)) if type(value) in (tuple, list) else type(value) in (int, float)
        )

    return {name: value for name, value in vars(module).items() if simple(value)}


def _like(old: Any, new: Any) -> Any:
    return type(old)(map(_like, old, new)) if type(old) in (tuple, list) else new


def save(trained: Trained, model: nn.Module) -> None:
    state = {name: tensor.detach().cpu().contiguous() for name, tensor in _state(model).items()}
    replace_file(trained.directory / WEIGHTS, safetensors.torch.save(state))
    numbers = {path: _numbers(module) for path, module in model.named_modules()}
    write_json(trained.directory / NUMBERS, {"modules": numbers})
    write_json(trained.directory / CARD, trained.to_dict())  # last: it marks the model as whole


def read_card(directory: Path) -> Trained:
    return typed(Trained, read_json(directory / CARD) | {"directory": directory})


def find(directory: Path) -> Path | None:
    """The one trained model in a folder or, as `train DIR` saves it, just below."""
    cards = list(directory.glob(CARD)) or list(directory.glob(f"*/{CARD}"))
    return cards[0].parent if len(cards) == 1 else None


def load(directory: str | os.PathLike[str], model: ModelLike | None = None) -> Loaded:
    """What `train` saved. Pass `model` again if it was a Python object, or its file has moved."""
    if not (folder := find(Path(directory).expanduser())):
        raise WidthtuneError(
            f"{directory} holds no trained model, or several. Name the folder that `widthtune "
            "train` printed."
        )
    card = read_card(folder)
    source = card.task.model if model is None else model
    if source is None:
        raise WidthtuneError(
            f"{card.task.model_name} was given as a Python object. Pass it: load(directory, model)."
        )
    builder = Builder(find_family(source), len(card.classes), card.preprocess.channels)
    with torch.random.fork_rng(devices=[]):
        # A cut is traced from the scaled model, whose own numbers it may hold.
        network = builder.build(card) if card.cut else builder.unscaled(card.width, card.resolution)
    numbers = read_json(folder / NUMBERS)["modules"]
    try:
        saved = safetensors.torch.load_file(folder / WEIGHTS)
        for name, tensor in _state(network).items():
            tensor.data = saved[name].clone()
        for path, module in network.named_modules():
            for name, old in _numbers(module).items():
                vars(module)[name] = _like(old, numbers[path].get(name, old))
    except (OSError, KeyError, safetensors.SafetensorError) as error:
        raise WidthtuneError(
            f"{folder / WEIGHTS} is damaged or does not fit {builder.family.name} as it is now: "
            f"{first_line(error)}. Restore the file, or the model's code."
        ) from error
    return Loaded(network.eval(), card.preprocess, card.classes)
