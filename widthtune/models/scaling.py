"""Make a network narrower or wider, and check the result call by call against the plan."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import product
from math import prod
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from widthtune.errors import WidthtuneError, first_line
from widthtune.flow import Ancestry, Flow, tensors
from widthtune.limits import memory_limit
from widthtune.models.attributes import GUESSES, update_attributes
from widthtune.models.axes import OUTPUT, TABLE, Couplings, varying_axes
from widthtune.models.initialise import Rules, is_geometric
from widthtune.models.rehearsal import rehearsal
from widthtune.models.sizing import Unscalable, Widths
from widthtune.models.steps import Axes

NARROWEST, WIDEST = 1 / 16, 4.0
_COPIES = 2  # a model is copied to be scaled, moved or saved


class WrongWidth(WidthtuneError):
    """The model can't be scaled to this width, though it runs."""


class TooLarge(WrongWidth):
    """The model's weights would not fit in memory."""


def room_for_weights() -> int:
    """In bytes."""
    return memory_limit() // _COPIES


def too_large(needed: int, width: float | None) -> TooLarge:
    """`width` is None for the stock model, from which we make every width."""
    what, remedy = (
        ("The stock model", "a smaller model")
        if width is None
        else (f"At width {width:g}, the model", "a smaller width or model")
    )
    return TooLarge(
        f"{what} is too large to build: its weights take at least {needed / 1e9:.3g} GB, over half "
        f"of the {memory_limit() / 1e9:.3g} GB of memory here. Choose {remedy}, or a machine or "
        "container with more memory."
    )


def check_width(width: float) -> None:
    if not isinstance(width, Real) or not NARROWEST <= width <= WIDEST:
        raise WidthtuneError(
            f"A width is a multiple of the stock model's, from {NARROWEST:g} to {WIDEST:g}, "
            f"not {width!r}. Half as wide is 0.5."
        )


class _Calls(Flow[None]):
    """Hands the outputs of each torch call to a function."""

    def __init__(self, listener: Callable[[list[Tensor]], None]) -> None:
        super().__init__()
        self.listener = listener

    def step(
        self, op: str, args: Sequence[Any], kwargs: Mapping[str, Any], outputs: list[Tensor]
    ) -> None:
        self.listener(outputs)


class Scaler:
    """Studies `model` once, then builds it at any width. It takes the model for its own."""

    def __init__(
        self, model: nn.Module, example: Tensor, fresh: bool, classes: int | None = None
    ) -> None:
        self.model, self.fresh = model, fresh
        self.example = torch.cat([example[:1]] * 2)  # BatchNorm needs two
        self.calls: list[list[Axes]] = []
        with rehearsal(model) as running:
            couplings = self.couplings = Couplings(running)
            couplings.start(self.example)
            self.state: list[tuple[Tensor, Axes]] = [
                (tensor, couplings.label(tensor)) for tensor in model.parameters()
            ]
            for name, buffer in model.named_buffers():
                axes = couplings.label(buffer)
                self.state.append((buffer, axes))
                if not name.endswith(("running_mean", "running_var")) and not is_geometric(buffer):
                    couplings.pin((axes[dim] for dim in varying_axes(buffer)), TABLE)
            calls = _Calls(lambda made: self.calls.append([*map(couplings.of, made)]))
            with Ancestry() as ancestry, couplings, calls:
                outputs = model(self.example)
            for output in tensors(outputs):
                if not ancestry.is_hidden(output, outputs, classes):
                    couplings.pin(couplings.of(output), OUTPUT)

    @cached_property
    def rules(self) -> Rules:
        """Not read until a model is built, as one on the meta device has no values."""
        return Rules(self.model, self.fresh)

    def check(self, width: float) -> None:
        """Raises Unscalable if no plan even exists, and TooLarge if the plan can't be built."""
        try:
            self._check_size(Widths(self.couplings, outermost=False).at(width), width)
        except Unscalable:
            self.at(width)

    def _check_size(self, sizes: list[int], width: float) -> None:
        needed = sum(
            tensor.element_size() * prod(sizes[axis] for axis in axes)
            for tensor, axes in self.state
        )
        if needed > room_for_weights():
            raise too_large(needed, width)

    def at(self, width: float) -> nn.Module:
        """Raises Unscalable, with the objection to the preferred plan, if no plan passes."""
        if width == 1:  # nothing to plan, so this works for any model
            self.rules.fill(model := self._resized(self.couplings.sizes))
            return model
        objections = []
        for outermost, guess in product((False, True), GUESSES):
            try:
                widths = Widths(self.couplings, outermost)
                sizes = widths.at(width)
                self._check_size(sizes, width)
                model = self._resized(sizes)
                update_attributes(model, widths, sizes, guess)
                # Plans that fail must not move the random state.
                with torch.random.fork_rng(devices=[]):
                    self.rules.fill(model)
                    drawn = torch.get_rng_state()
                self._check(model, sizes)
            except Unscalable as objection:
                objections.append(objection)
            else:
                torch.set_rng_state(drawn)
                return model
        raise objections[0]

    def _resized(self, sizes: list[int]) -> nn.Module:
        replacements: dict[int, Any] = {}
        for old, axes in self.state:
            new = old.new_empty([sizes[axis] for axis in axes])
            is_parameter = isinstance(old, nn.Parameter)
            replacements[id(old)] = nn.Parameter(new, old.requires_grad) if is_parameter else new
        return copy.deepcopy(self.model, replacements)

    def _check(self, model: nn.Module, sizes: list[int]) -> None:
        planned = iter(self.calls)

        def compare(outputs: list[Tensor]) -> None:
            due = [tuple(sizes[axis] for axis in axes) for axes in next(planned, [])]
            if (made := [tuple(output.shape) for output in outputs]) != due:
                raise ValueError(f"it makes shapes {made} where {due} are due")

        with rehearsal(model) as running:
            try:
                with _Calls(compare):
                    model(self.example)
                if next(planned, None) is not None:
                    raise ValueError("it takes another path")
            except Exception as error:
                reason = f"has a size written into its code ({first_line(error)})"
                raise Unscalable(running[-1], reason) from error


def refusal(name: str, width: float, objection: Unscalable) -> WrongWidth:
    return WrongWidth(
        f"{name} can't be scaled to width {width:g}: {objection}. "
        "Choose another width, or write a factory that takes `width` and scales the model itself."
    )


def scale_width(module: nn.Module, width: float, example_input: Tensor) -> nn.Module:
    """A new, freshly initialised `module` whose hidden layers are `width` times as wide.

    `example_input` is a batch that the module accepts. The shapes of the input and the output
    stay as they are, but for hidden features that it also returns, and `module` is not changed.
    """
    check_width(width)
    if not isinstance(module, nn.Module) or not isinstance(example_input, Tensor):
        raise WidthtuneError("scale_width takes an nn.Module, a width and a tensor, in that order.")
    name = type(module).__name__
    try:
        scaler = Scaler(copy.deepcopy(module).cpu(), example_input.detach().cpu(), fresh=False)
    except Exception as error:
        raise WidthtuneError(
            f"{name} does not run on an input of shape {tuple(example_input.shape)}: "
            f"{first_line(error)}. Pass a batch that it accepts."
        ) from error
    try:
        return scaler.at(width).to(example_input.device)
    except Unscalable as objection:
        raise refusal(name, width, objection) from None
