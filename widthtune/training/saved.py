"""A trained model on disk.

The files hold every tensor and every number that scaling changed. Loading puts them into the
stock model, so it does not depend on how this or a later release would scale it. An input
with its output shows whether the result is the model that was saved.
"""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from widthtune.data.preprocess import Preprocess
from widthtune.data.summary import Summary
from widthtune.errors import WidthtuneError, first_line, some
from widthtune.files import replace_file, user_path
from widthtune.models.builder import Builder
from widthtune.models.catalogue import ModelLike, find_architecture
from widthtune.models.checkpoints import misfit
from widthtune.models.variant import Variant
from widthtune.records import FORMAT, ONCE_BALANCED_ACCURACY, plain, read_json, typed, write_json
from widthtune.saturation.profile import Profile
from widthtune.training.curve import Point
from widthtune.training.hardware import seeded
from widthtune.training.held_out import HeldOut
from widthtune.training.recipe import Recipe
from widthtune.training.reference import Reference
from widthtune.training.targets import Target
from widthtune.training.task import Task
from widthtune.training.units import as_used

WEIGHTS, CARD, NUMBERS = "model.safetensors", "model.json", "numbers.json"
REFERENCE, TRAINED_ON = "reference.safetensors", "trained_on.npy"
HELD_OUT = "held_out.json"


@dataclass(frozen=True)
class Trained(Variant):
    """What `train` did, and where it put the model."""

    task: Task
    params: int
    macs: int
    accuracy: float | None  # the plain share that is right, for classes
    score: Annotated[float, ONCE_BALANCED_ACCURACY]  # by `metric`
    recipe: Recipe
    epochs: float
    seconds: float
    classes: tuple[str, ...]  # or the names of the tags or numbers
    preprocess: Preprocess
    profile: Profile
    directory: Path
    data: Summary | None = None  # format 1 has none
    warnings: tuple[str, ...] = ()  # about this call, so not saved
    curve: tuple[Point, ...] = ()
    # For each output, or None if it is not scored: recall, average precision or R².
    class_scores: tuple[float | None, ...] = ()
    mean_errors: tuple[float | None, ...] = ()  # of numbers: absolute, in the user's units
    target: Target = field(kw_only=True)

    @property
    def metric(self) -> str:
        return self.target.metric.name

    @property
    def balanced_accuracy(self) -> float | None:
        return None if self.accuracy is None else self.score

    def to_dict(self) -> dict[str, Any]:
        headline = {"input": self.input, "steps": self.recipe.steps}
        headline |= {"metric": self.metric, "balanced_accuracy": self.balanced_accuracy}
        return {"format": FORMAT, **headline, **plain(self)}

    def __fspath__(self) -> str:
        """So that it can be given wherever its folder can."""
        return str(self.directory)

    def __str__(self) -> str:
        from widthtune.report.text import as_text
        from widthtune.report.training import training_report

        return as_text(training_report(self))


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
    return type(old)(map(_like, old, new, strict=False)) if type(old) in (tuple, list) else new


def save(trained: Trained, model: nn.Module, fingerprints: np.ndarray, held: HeldOut) -> None:
    """`model` is on the CPU, and `fingerprints` are those of its training images."""
    # Laid out as it will be when loaded, which the training's channels-last is not.
    for tensor in _state(model).values():
        tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
    reference = Reference.of(model, (2, trained.preprocess.channels, *trained.input))
    replace_file(trained.directory / REFERENCE, safetensors.torch.save(vars(reference)))
    np.save(listed := io.BytesIO(), np.unique(fingerprints))
    replace_file(trained.directory / TRAINED_ON, listed.getvalue())
    write_json(trained.directory / HELD_OUT, vars(held))
    replace_file(trained.directory / WEIGHTS, safetensors.torch.save(_state(model)))
    numbers = {path: _numbers(module) for path, module in model.named_modules()}
    write_json(trained.directory / NUMBERS, {"modules": numbers})
    write_json(trained.directory / CARD, trained.to_dict())  # last: it marks the model as whole


def read_card(directory: Path) -> Trained:
    record = read_json(directory / CARD) | {"directory": directory}
    record.setdefault("target", {"kind": "class", "names": record.get("classes")})
    card = typed(Trained, record)
    return replace(card, model=card.task.model_name)


def find(directory: Path) -> Path | None:
    """The one trained model in a folder or, as `train DIR` saves it, just below."""
    cards = list(directory.glob(CARD)) or list(directory.glob(f"*/{CARD}"))
    return cards[0].parent if len(cards) == 1 else None


def card_of(path: Path) -> Trained | None:
    """If a checkpoint is a folder that `train` wrote, or the weights in one."""
    folder = find(path.parent if path.name == WEIGHTS else path)
    return read_card(folder) if folder else None


def trained_on(directory: Path) -> np.ndarray | None:
    """The fingerprints of its training images. Format 1 has none."""
    if not (path := directory / TRAINED_ON).exists():
        return None
    with _undamaged(path):
        return np.load(path)


def held_out(directory: Path) -> HeldOut | None:
    """None in folders of earlier releases."""
    path = directory / HELD_OUT
    return typed(HeldOut, read_json(path)) if path.exists() else None


def find_card(directory: str | os.PathLike[str]) -> Trained:
    if not (folder := find(user_path(directory))):
        raise WidthtuneError(
            f"{directory} holds no trained model, or several. Name the folder that `widthtune "
            "train` printed."
        )
    return read_card(folder)


def load(directory: str | os.PathLike[str], model: ModelLike | None = None) -> Loaded:
    """What `train` saved. Pass `model` again if it was a Python object, or its file has moved.

    The model gives logits for classes and tags, and numbers in your units.
    """
    card = find_card(directory)
    return Loaded(as_used(network(card, model), card.target), card.preprocess, card.classes)


def network(card: Trained, model: ModelLike | None = None) -> nn.Module:
    """As it was trained, with outputs for its target to read."""
    source = card.task.model if model is None else model
    if source is None:
        raise WidthtuneError(
            f"{card.task.model_name} was given as a Python object. Pass it again as `model`, as in "
            "load(directory, model)."
        )
    family = find_architecture(source, card.task.pretrained)
    # A factory may build another network when it fetches weights, as torchvision's Inception does.
    # Not fetching is tried first only if there are outputs to tell by.
    ways = [False]
    if card.task.pretrained and family.own_code and "pretrained" in family.takes:
        ways.insert((card.directory / REFERENCE).exists(), True)
    refusals = []
    for fetch in ways:
        try:
            builder = Builder(family, len(card.classes), card.preprocess.channels, fetch)
            return _rebuilt(builder, card)
        except WidthtuneError as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _rebuilt(builder: Builder, card: Trained) -> nn.Module:
    with seeded(0, torch.device("cpu")):
        # A cut is traced from the scaled model, whose own numbers it may hold.
        network = builder.build(card) if card.cut else builder.unscaled(card.width, card.resolution)
        fault = _restore(network, card.directory)
    if fault:
        raise WidthtuneError(
            f"What is saved in {card.directory} does not fit {builder.family.name} as it is now: "
            f"{fault}. Give the model that was trained, with its code and libraries as they were."
        )
    return network.eval()


def _restore(network: nn.Module, folder: Path) -> str | None:
    """Returns how the network differs from the saved one, if it does."""
    with _undamaged(folder / WEIGHTS):
        saved = safetensors.torch.load_file(folder / WEIGHTS)
    if fault := misfit(saved, _state(network)):
        return fault
    for name, tensor in _state(network).items():
        tensor.data = saved[name].clone()
    with _undamaged(folder / NUMBERS):
        numbers = read_json(folder / NUMBERS)["modules"]
    modules = dict(network.named_modules())
    for path, module in modules.items():
        for name, old in _numbers(module).items():
            vars(module)[name] = _like(old, numbers.get(path, {}).get(name, old))
    if not (folder / REFERENCE).exists():  # format 1
        others = sorted(numbers.keys() ^ modules.keys())
        return f"only one of the two has the modules {some(others)}" if others else None
    with _undamaged(folder / REFERENCE):
        reference = Reference(**safetensors.torch.load_file(folder / REFERENCE))
    try:
        return None if reference.matches(network) else "it gives other outputs for the same input"
    except Exception as error:
        return f"it no longer runs ({first_line(error)})"


@contextmanager
def _undamaged(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, ValueError, TypeError, KeyError, SafetensorError) as error:
        raise WidthtuneError(
            f"{path} is damaged: {first_line(error)}. Restore it from a copy."
        ) from error
