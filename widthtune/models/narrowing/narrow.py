"""`narrow`: scale a model down, choose its channels, and refit its layers."""

import copy
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from widthtune.errors import WidthtuneError, first_line, some
from widthtune.models.narrowing.attention import refit_queries
from widthtune.models.narrowing.pairing import Pairing
from widthtune.models.narrowing.readings import observe
from widthtune.models.narrowing.refit import refit
from widthtune.models.narrowing.sample import (
    as_computed,
    first_batch,
    gather,
    inputs_of,
    sample_size,
)
from widthtune.models.narrowing.selection import choose
from widthtune.models.narrowing.trace import state_of, trace
from widthtune.models.scaling import check_width, refusal, scale_width
from widthtune.models.sizing import Unscalable


class NotRefitted(UserWarning):
    """Some layers of a narrowed model hold a part of their old weights, and no more."""


def narrow(module: nn.Module, width: float, batches: Iterable[Any]) -> nn.Module:
    """A new `module` whose hidden layers are `width` times as wide, and that predicts as nearly
    like it as they allow. It has the shapes that `scale_width` gives; `module` is not changed.

    `batches` holds inputs like those that the model will see, or (inputs, labels) pairs. At most
    512 inputs are used. Fine-tune the result.
    """
    if not isinstance(module, nn.Module):
        raise WidthtuneError("narrow takes an nn.Module, a width and batches, in that order.")
    check_width(width)
    if width > 1:
        raise WidthtuneError(
            f"narrow can't widen a model, so its width is at most 1, not {width:g}. "
            "For a wider model with new weights, use scale_width."
        )
    name = type(module).__name__
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.no_grad():
        with _explained(name, width):
            wide = copy.deepcopy(module)
        if width == 1:
            return wide
        inputs = inputs_of(batches)
        first = first_batch(inputs)
        example = as_computed(torch.cat([first[:1]] * 2))
        with _explained(name, width):
            model = scale_width(_plain(wide), width, example)
            pairing = Pairing(trace(wide, example), trace(model, example))
        sample = gather(first, inputs, sample_size(pairing.wide.trace))
        with _explained(name, width):
            unfitted = inherit(model, wide, pairing, sample)
        _place_like(model, module)
    if unfitted:
        warnings.warn(
            f"{name} was narrowed, but these layers could not be refitted, and only keep a part of "
            f"their weights: {some(unfitted)}. Expect to fine-tune it for longer.",
            NotRefitted,
            stacklevel=2,
        )
    return model


@contextmanager
def _explained(name: str, width: float) -> Iterator[None]:
    """Around all that runs the user's model. Their loader's errors are theirs to see."""
    try:
        with torch.autocast("cpu", enabled=False):
            yield
    except Unscalable as objection:
        raise refusal(name, width, objection) from None
    except WidthtuneError:
        raise
    except Exception as error:
        raise WidthtuneError(
            f"{name} can't be narrowed: {first_line(error)}. Check that it can be copied, and "
            "that it runs on these batches; or build it with scale_width and train from scratch."
        ) from error


def _plain(model: nn.Module) -> nn.Module:
    for key, parameter in model.cpu().float().named_parameters():
        if parameter.isnan().any():
            raise WidthtuneError(f"{key} holds NaN. Use weights from before training diverged.")
        parameter.data = parameter.data.contiguous()
        # torch may run a frozen linear layer as another operator.
        parameter.requires_grad_(parameter.is_floating_point())
    return model


def inherit(model: nn.Module, wide: nn.Module, pairing: Pairing, sample: Tensor) -> list[str]:
    """Fill `model` from `wide`, which is spoiled. Returns the layers that were not refitted."""
    observed = observe(wide, pairing, sample)
    pairing.keep(choose(pairing, observed))
    old, unfitted = state_of(wide), [*pairing.wide.lost]
    fitted = refit_queries(pairing, observed, old)
    for key, tensor in state_of(model).items():
        kept, paired = pairing.inherit(key, old[key])
        if key not in pairing.wide.trace.tables:
            tensor.copy_(kept)
        if not paired:
            unfitted.append(key.rpartition(".")[0] or key)
    fitted |= refit(model, pairing, observed, sample)
    sites = pairing.wide.sites
    evaluated = {site.step.layer for site in sites[: len(observed)]}
    for number, site in enumerate(sites):
        again = number >= len(observed) and site.step.layer in evaluated  # in training mode
        if site.read is not None and number not in fitted and not again:
            unfitted.append(site.step.layer)
    return [layer or "its own forward method" for layer in dict.fromkeys(unfitted)]


def _place_like(model: nn.Module, module: nn.Module) -> None:
    """On the original's devices, with its types, its frozen weights and its modes."""
    originals = state_of(module)
    for key, new in state_of(model).items():
        old = originals.get(key, new)
        new.data = new.data.to(old.device, old.dtype)
        new.requires_grad_(old.requires_grad)
    model.train()  # which drops what some modules cache in evaluation mode
    for ours, theirs in zip(model.modules(), module.modules(), strict=True):
        ours.training = theirs.training
