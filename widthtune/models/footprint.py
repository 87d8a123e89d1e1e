"""Refuse a model whose weights would not fit, before the system kills us for building it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.nn.parameter import is_lazy
from torch.utils.weak import WeakIdKeyDictionary

from widthtune.models.catalogue import Family
from widthtune.models.scaling import Scaler, TooLarge, refusal, room_for_weights, too_large
from widthtune.models.sizing import Unscalable
from widthtune.shapes import compact


def check_on_meta(family: Family, width: float, example: Tensor, num_classes: int | None) -> None:
    """Size one of timm's or torchvision's models on the meta device, which takes no memory.

    The user's own code is never run there, as it may keep what it builds.
    """
    if family.code or not family.by_name:
        return
    options: dict[str, Any] = {"num_classes": num_classes, "pretrained": False}
    _, channels, height, across = example.shape
    options |= {"resolution": compact((height, across)), "channels": channels}
    try:
        with torch.random.fork_rng(devices=[]), torch.device("meta"):
            stock = family.build(**{key: options[key] for key in family.takes})
        needed, room = sum(weight.nbytes for weight in stock.parameters()), room_for_weights()
        if needed > room:
            raise too_large(needed, None)
        if needed * width**2 > room:  # only then is it worth a plan
            Scaler(stock, example.to("meta"), fresh=True).check(width)
    except Unscalable as objection:
        raise refusal(family.name, width, objection) from None
    except TooLarge:
        raise
    except Exception:  # it reads values, which meta tensors lack; the real build is checked too
        return


@contextmanager
def within_memory(width: float | None) -> Iterator[None]:
    """Stop a constructor at the first weight too many, which is allocated but not yet filled."""
    room, thread, alive = room_for_weights(), threading.get_ident(), WeakIdKeyDictionary()
    ever = 0

    def count(module: nn.Module, name: str, weight: nn.Parameter) -> None:
        nonlocal ever
        if threading.get_ident() == thread and not is_lazy(weight):
            alive[weight] = weight.nbytes
            ever += weight.nbytes
            if ever > room and (needed := sum(alive.values())) > room:
                raise too_large(needed, width)

    with register_module_parameter_registration_hook(count):
        yield
