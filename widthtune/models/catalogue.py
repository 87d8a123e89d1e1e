"""From what the user calls a model to a way of building it at its stock width.

timm and torchvision take seconds to import, so they wait until a model is looked up.
"""

import copy
import difflib
import fnmatch
import inspect
from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from widthtune.errors import WidthtuneError
from widthtune.files import user_path
from widthtune.models.sources import digest, import_file
from widthtune.shapes import Size, height_width

ModelLike = str | nn.Module | Callable[..., nn.Module]
Normalisation = tuple[tuple[float, ...], tuple[float, ...]]  # mean and deviation, of 0 to 1

TORCHVISION = "torchvision/"
USUAL_RESOLUTION = 224
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

# What factories call the things that we can tell them.
_SPELLINGS = {
    "width": ("width",),
    "num_classes": ("num_classes", "n_classes"),
    "resolution": ("resolution", "img_size", "image_size"),
    "channels": ("in_channels", "in_chans"),
    "pretrained": ("pretrained",),
}


@dataclass(frozen=True)
class Family:
    """`build` takes those of width, num_classes, resolution, channels and pretrained in `takes`."""

    name: str
    build: Callable[..., nn.Module]
    takes: frozenset[str]
    resolution: Size = USUAL_RESOLUTION
    normalisation: Normalisation = IMAGENET
    interpolation: str = "bilinear"
    fresh: bool = True
    by_name: bool = True
    code: str = ""  # a digest of the user's code, so that a changed model is noticed
    own_code: bool = False  # the user's, and no library's
    weights: str = ""  # a library's pretrained ones, with their licence
    any_size: bool = False  # whether it is the same network at every resolution
    any_output: bool = False  # such as a map, for the user's own training
    # For one that holds the user's trained weights, with their size.
    trained: bool = False
    width: float = 1.0
    cut: str | None = None
    units: Normalisation | None = None  # of the numbers that they predict
    known_resolution: bool = True  # a file may not say what they were trained at


def _smooth(interpolation: str | None) -> str:
    """The nearer of the two filters that torch can smooth with."""
    return "bicubic" if interpolation in ("bicubic", "lanczos") else "bilinear"


def list_models(pattern: str = "*") -> list[str]:
    """Model names that match a shell pattern or, if it has no wildcard, contain it."""
    import timm
    import torchvision

    names = torchvision.models.list_models(module=torchvision.models)
    pattern = pattern.lower() if set(pattern) & set("*?[") else f"*{pattern.lower()}*"
    return [
        name
        for name in (*timm.list_models(), *(TORCHVISION + name for name in names))
        if fnmatch.fnmatch(name, pattern)
        or fnmatch.fnmatch(name.removeprefix(TORCHVISION), pattern)
    ]


def find_family(model: ModelLike, pretrained: bool = False) -> Family:
    """With `pretrained`, the resolution and the normalisation are those of its weights."""
    family = find_architecture(model, pretrained)
    if not (pretrained and family.own_code):
        return family
    options = {"width": 1.0, "resolution": family.resolution, "num_classes": 2, "channels": 3}
    options |= {"pretrained": True}
    try:
        with torch.random.fork_rng(devices=[]):
            built = family.build(**{key: options[key] for key in family.takes})
    except Exception:
        return family  # the builder meets the same error, and explains it
    return described_by(family, built)


def described_by(family: Family, model: nn.Module) -> Family:
    """timm's models say what input their weights expect, also as a part of another model."""
    configs = (getattr(part, "pretrained_cfg", None) for part in model.modules())
    if not (config := next((found for found in configs if isinstance(found, dict)), None)):
        return family
    family = replace(family, interpolation=_smooth(config.get("interpolation")))
    if len(config.get("mean", ())) == len(config.get("std", ())) == 3:
        family = replace(family, normalisation=(tuple(config["mean"]), tuple(config["std"])))
    if "resolution" in family.takes and family.resolution != USUAL_RESOLUTION:
        return family  # the factory's own default
    return replace(family, resolution=config.get("input_size", [family.resolution])[-1])


def find_architecture(model: ModelLike, pretrained: bool = False) -> Family:
    """Fetches no weights. With `pretrained`, a library's model is laid out as it is with them."""
    if isinstance(model, nn.Module):
        return _from_instance(model)
    if callable(model):
        return _from_factory(getattr(model, "__name__", "factory"), model, by_name=False)
    if not isinstance(model, str):
        raise WidthtuneError(f"A model is a name, a factory or an nn.Module, not {model!r}.")
    path, _, factory = model.rpartition(":")
    if path.endswith(".py"):
        return _from_file(user_path(path), factory)
    if model.endswith(".py"):
        raise WidthtuneError(f"Name the function or class that builds the model: {model}:NAME.")
    name, known = model.strip().lower().removeprefix("timm/"), list_models()
    if name.partition(".")[0] not in known:
        near = difflib.get_close_matches(name, known, n=4)
        hint = f"Did you mean {', '.join(near)}? " if near else ""
        raise WidthtuneError(
            f"There is no model {model!r}. {hint}`widthtune models` lists them all."
        )
    return _from_torchvision(name, pretrained) if name.startswith(TORCHVISION) else _from_timm(name)


def _from_timm(name: str) -> Family:
    import timm

    try:
        config = timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        tags = ", ".join(timm.list_pretrained(name.partition(".")[0] + ".*")) or "none"
        raise WidthtuneError(f"There are no weights {name!r}. That model has: {tags}.") from error
    own = config.input_size[-1]

    def build(
        resolution: Size, num_classes: int | None, channels: int, pretrained: bool
    ) -> nn.Module:
        options: dict[str, Any] = {"num_classes": num_classes, "in_chans": channels}
        if config.fixed_input_size and resolution != own:
            options["img_size"] = resolution
        return timm.create_model(name, pretrained=pretrained, **options)

    takes = frozenset(inspect.signature(build).parameters)
    feeding = (config.mean, config.std), _smooth(config.interpolation)
    tag = "" if "." in name or not config.tag else f".{config.tag}"
    weights = f"timm/{name}{tag} (licence: {config.license or 'not stated'})" * bool(
        config.has_weights
    )
    return Family(
        name, build, takes, own, *feeding, weights=weights, any_size=not config.fixed_input_size
    )


def _from_torchvision(name: str, as_pretrained: bool) -> Family:
    import torchvision

    short = name.removeprefix(TORCHVISION)
    if "." in short:
        raise WidthtuneError(f"torchvision's models take no tag: use {name.partition('.')[0]}.")
    default = torchvision.models.get_model_weights(short)["DEFAULT"]
    transforms = default.transforms()
    own = transforms.crop_size[0] if as_pretrained or short == "inception_v3" else USUAL_RESOLUTION

    def build(resolution: Size, num_classes: int | None, pretrained: bool) -> nn.Module:
        options: dict[str, Any] = {}
        if pretrained:
            options["weights"] = "DEFAULT"
        elif num_classes is not None:
            options["num_classes"] = num_classes
        if short in ("googlenet", "inception_v3") and not pretrained:
            options["init_weights"] = not as_pretrained  # they warn unless it is spelled out
            if as_pretrained:  # what these two do when they are given weights
                options |= {"transform_input": True, "aux_logits": short == "inception_v3"}
        if short.startswith("vit"):
            if isinstance(resolution, tuple):
                raise ValueError("torchvision's vision transformers take only squares")
            options["image_size"] = resolution
        if short.startswith("maxvit"):
            options["input_size"] = height_width(resolution)
        return torchvision.models.get_model(short, **options)

    takes = frozenset(inspect.signature(build).parameters)
    feeding = (
        (tuple(transforms.mean), tuple(transforms.std)),
        _smooth(transforms.interpolation.value),
    )
    weights = f"{name} (licence: {default.meta.get('license', 'see torchvision')})"
    return Family(name, build, takes, own, *feeding, weights=weights, any_size="vit" not in short)


def _from_instance(model: nn.Module) -> Family:
    own = getattr(model, "pretrained_cfg", {}).get("input_size", [USUAL_RESOLUTION])[-1]
    return Family(
        type(model).__name__,
        lambda: copy.deepcopy(model).cpu().float(),
        frozenset(),
        own,
        fresh=False,
        by_name=False,
        code=code_digest(type(model)),
        own_code=True,
    )


def _from_factory(name: str, factory: Callable[..., nn.Module], by_name: bool) -> Family:
    # Its annotations may name what is imported only for type checkers.
    parameters = inspect.signature(factory, annotation_format=Format.STRING).parameters
    words = {
        ours: word for ours, words in _SPELLINGS.items() for word in words if word in parameters
    }
    default = parameters["width"].default if "width" in words else None
    if isinstance(default, int) and default > 4:
        del words["width"]  # a count of channels, as in `width=64`, and no multiplier
    own = parameters[words["resolution"]].default if "resolution" in words else None

    def build(**options: Any) -> nn.Module:
        given = {words[key]: value for key, value in options.items() if value is not None}
        model = factory(**given)
        if not isinstance(model, nn.Module):
            raise WidthtuneError(f"{name} returned a {type(model).__name__}; return an nn.Module.")
        # A factory may hand out one instance again and again.
        return copy.deepcopy(model).cpu()

    rectangle = isinstance(own, tuple) and len(own) == 2 and own[0] != own[1]
    own = own if own and (rectangle or isinstance(own, int)) else USUAL_RESOLUTION
    return Family(
        name,
        build,
        frozenset(words),
        own,
        by_name=by_name,
        code=code_digest(factory),
        own_code=True,
    )


def code_digest(thing: Any) -> str:
    try:
        return digest(inspect.getsource(thing).encode(), Path(inspect.getfile(thing)))
    except OSError, TypeError:  # typed at a prompt
        return ""


def _from_file(path: Path, name: str) -> Family:
    if not path.is_file():
        raise WidthtuneError(f"There is no file {path}. Give the model as path/to/file.py:factory.")
    module, code = import_file(path)
    if not callable(factory := getattr(module, name, None)) or isinstance(factory, nn.Module):
        own = [k for k, v in vars(module).items() if getattr(v, "__module__", 0) == module.__name__]
        raise WidthtuneError(
            f"{path.name} has no function or class {name!r}. It has: {', '.join(own) or 'none'}."
        )
    return replace(_from_factory(f"{path}:{name}", factory, by_name=True), code=code)
