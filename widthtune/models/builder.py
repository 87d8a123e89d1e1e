"""One model family, fitted to a task, as any of its variants."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral
from traceback import walk_tb

import torch
from torch import Tensor, nn

from widthtune import checks
from widthtune.errors import WidthtuneError, first_line
from widthtune.flow import logits_of
from widthtune.models.catalogue import Family, ModelLike, find_family
from widthtune.models.classifier import calm_classifier, zero_classifier
from widthtune.models.cost import count_params
from widthtune.models.cuts import cut_after
from widthtune.models.footprint import check_on_meta, within_memory
from widthtune.models.narrowing.narrow import narrow
from widthtune.models.rehearsal import rehearsal
from widthtune.models.scaling import Scaler, check_width, refusal
from widthtune.models.sizing import Unscalable
from widthtune.models.variant import Variant
from widthtune.shapes import Size, height_width, size_text

_MOST_KEPT_PARAMS, _MOST_KEPT_NARROW = 80e6, 4
_OWN_TRAINING = "For anything but one answer an image, use widthtune.recommend(model, objective=f)."


class WrongResolution(WidthtuneError):
    """The model does not take this input size, though it may take others."""


@contextmanager
def _apart() -> Iterator[None]:
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        torch.default_generator.manual_seed(0)
        yield


def _in_fetching(error: Exception) -> bool:
    places = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    in_hub = any(place.startswith(("huggingface_hub", "torch.hub")) for place in places)
    return in_hub or isinstance(error, OSError) or "weights" in str(error)


class Builder:
    """`channels` is what the data has; a model that can't be told keeps its own one or three."""

    def __init__(
        self, family: Family, num_classes: int | None, channels: int = 3, pretrained: bool = False
    ) -> None:
        self.family, self.num_classes, self.pretrained = family, num_classes, pretrained
        self.channels, self._built = channels, False
        self._scalers: dict[Size, Scaler] = {}
        self._narrow: dict[tuple[float, Size], nn.Module] = {}

    def for_sizing(self) -> Builder:
        """A library's model has the same shapes without its weights, which need not be fetched."""
        if self.pretrained and not self.family.own_code:
            return Builder(self.family, self.num_classes, self.channels)
        return self

    def check_width(self, width: float) -> None:
        check_width(width)
        if self.pretrained and width > self.family.width:
            raise WidthtuneError(
                f"Trained weights can be narrowed, but not widened to {width:g}. Give a width of "
                f"at most {self.family.width:g}, or train from scratch."
            )

    def set_classes(self, num_classes: int) -> None:
        if num_classes != self.num_classes:
            self.num_classes, self._scalers, self._narrow = num_classes, {}, {}

    def learn_channels(self, resolution: Size) -> None:
        """A model that can't be told its channels shows them once it is built."""
        if "channels" not in self.family.takes and not self._built:
            with _apart():
                self.unscaled(self.family.width, resolution)

    def example(self, resolution: Size, batch: int = 2) -> Tensor:
        shape = (batch, self.channels, *height_width(resolution))
        return torch.randn(shape, generator=torch.Generator().manual_seed(0))

    def build(self, variant: Variant) -> nn.Module:
        """A new model in training mode, drawn from torch's random state."""
        return self._ended(self._whole(variant.width, variant.resolution), variant)

    def _ended(self, model: nn.Module, variant: Variant) -> nn.Module:
        if variant.cut is None or variant.cut == self.family.cut:
            return model
        classes = self.num_classes or self.outputs(model, variant.resolution)
        return cut_after(model, variant.cut, self.example(variant.resolution), classes)

    def narrows(self, variant: Variant) -> bool:
        """Whether it takes images to pass the weights on to this variant."""
        return self.pretrained and variant.width != self.family.width

    def _narrowed(self, variant: Variant, inputs: Iterable[Tensor]) -> nn.Module:
        """The last few are kept, as a search runs one size several times and with several cuts."""
        self.check_width(variant.width)
        size, own = (variant.width, variant.resolution), self.family.width
        if size not in self._narrow:
            with _apart():
                model = narrow(self._whole(own, variant.resolution), variant.width / own, inputs)
            self._narrow = dict([*self._narrow.items(), (size, model)][-_MOST_KEPT_NARROW:])
        return copy.deepcopy(self._narrow[size]).train()

    def for_training(self, variant: Variant, inputs: Iterable[Tensor] = ()) -> nn.Module:
        """`build`, with what it inherits and a classifier that is about to learn its classes."""
        family = self.family
        if self.narrows(variant):
            model = self._ended(self._narrowed(variant, inputs), variant)
        else:
            model = self.build(variant)
        classes = self.num_classes or self.outputs(model, variant.resolution)
        if not self.pretrained:
            calm_classifier(model, classes)
        elif not family.trained or variant.cut not in (None, family.cut):
            zero_classifier(model, self.example(variant.resolution), classes)
        return model

    def outputs(self, model: nn.Module, resolution: Size) -> int:
        return self._try(model, resolution).shape[1]

    def _whole(self, width: float, resolution: Size) -> nn.Module:
        self.check_width(width)
        checks.resolution(resolution)
        if not self._scales(width):
            check_on_meta(self.family, width, self.example(resolution), self.num_classes)
            return self.unscaled(width, resolution)
        with self._scaler(width, resolution) as scaler:
            return scaler.at(width / self.family.width).train()

    def check(self, width: float, resolution: Size) -> None:
        """Refuse a width that the couplings rule out, without building it."""
        if self._scales(width):
            with self._scaler(width, resolution) as scaler:
                scaler.check(width / self.family.width)

    def _scales(self, width: float) -> bool:
        as_given = self.family.fresh or self.pretrained
        own_way = "width" in self.family.takes and not self.pretrained
        return not own_way and not (width == self.family.width and as_given)

    @contextmanager
    def _scaler(self, width: float, resolution: Size) -> Iterator[Scaler]:
        if resolution not in self._scalers:
            check_on_meta(self.family, width, self.example(resolution), self.num_classes)
            with _apart():  # the same draws follow, cached or not
                stock = self.unscaled(1.0, resolution)
            if count_params(stock) * len(self._scalers) > _MOST_KEPT_PARAMS:
                self._scalers.clear()  # each holds a whole model
            self._scalers[resolution] = Scaler(
                stock, self.example(resolution), self.family.fresh, self.num_classes
            )
        try:
            yield self._scalers[resolution]
        except Unscalable as objection:
            raise refusal(self.family.name, width, objection) from None

    def sample(self, variant: Variant) -> nn.Module:
        """A model to measure: always the same one, and the random state is left alone."""
        with _apart():
            return self.build(variant)

    def unscaled(self, width: float, resolution: Size) -> nn.Module:
        """What the family itself builds; `width` matters only to a factory that takes it."""
        family = self.family
        options = {"width": width, "resolution": resolution, "num_classes": self.num_classes}
        options |= {"channels": self.channels, "pretrained": self.pretrained}
        try:
            with within_memory(width if "width" in family.takes else None):
                model = family.build(**{key: options[key] for key in family.takes})
        except WidthtuneError:
            raise
        except Exception as error:
            sized = "resolution" in family.takes and resolution != family.resolution
            if self.pretrained and _in_fetching(error):
                raise WidthtuneError(
                    f"The weights of {family.name} can't be fetched: {first_line(error)}. Check "
                    "the network and the name."
                ) from error
            raise (WrongResolution if sized else WidthtuneError)(
                f"{family.name} can't be built for {size_text(resolution)} px: "
                f"{first_line(error)}. Check its arguments."
            ) from error
        if "channels" not in family.takes:
            self._fit_stem(model)
        output = self._try(model, resolution)
        dense = family.any_output and output.ndim > 2
        if self.num_classes and not dense and output.shape[1:] != (self.num_classes,):
            if output.ndim == 2:
                self._fit_classifier(model, output)
            if self._try(model, resolution).shape[1:] != (self.num_classes,):
                raise WidthtuneError(
                    f"{family.name} gives outputs of shape {tuple(output.shape[1:])} for "
                    f"{self.num_classes} classes. "
                    + (_OWN_TRAINING if output.ndim > 2 else "Let its factory take `num_classes`.")
                )
        self._built = True
        return model.train()

    def _try(self, model: nn.Module, resolution: Size) -> Tensor:
        try:
            with rehearsal(model):
                output = logits_of(model, self.num_classes)(self.example(resolution))
        except Exception as error:
            raise WrongResolution(
                f"{self.family.name} does not run at {size_text(resolution)} px: "
                f"{first_line(error)}. Choose another resolution."
            ) from error
        if len(output) != 2:  # `view(-1, 400)` turns spare positions into images
            raise WrongResolution(
                f"{self.family.name} does not run at {size_text(resolution)} px: it gives "
                f"{len(output)} outputs for 2 images. Choose another resolution."
            )
        return output

    def _fit_stem(self, model: nn.Module) -> None:
        stem = next((part for part in model.modules() if isinstance(part, nn.Conv2d)), None)
        if stem is None or stem.in_channels == self.channels:
            return
        if {stem.in_channels, self.channels} == {1, 3}:
            self.channels = stem.in_channels  # images are converted instead
        elif stem.in_channels == 3:
            stem.in_channels = self.channels
            stem.weight = nn.Parameter(
                torch.empty(stem.out_channels, self.channels, *stem.kernel_size)
            )
            stem.reset_parameters()

    def _fit_classifier(self, model: nn.Module, output: Tensor) -> None:
        assert self.num_classes
        for layer in reversed(list(model.modules())):
            if isinstance(layer, nn.Linear | nn.Conv2d) and len(layer.weight) == output.shape[-1]:
                count = "out_features" if isinstance(layer, nn.Linear) else "out_channels"
                setattr(layer, count, self.num_classes)
                layer.weight = nn.Parameter(torch.empty(self.num_classes, *layer.weight.shape[1:]))
                layer.bias = nn.Parameter(torch.empty(self.num_classes))
                return layer.reset_parameters()


def create_model(
    name: ModelLike,
    width: float = 1.0,
    resolution: Size | str | None = None,
    num_classes: int | None = None,
    *,
    cut: str | None = None,
    channels: int = 3,
    pretrained: bool = False,
) -> nn.Module:
    """A timm name, `torchvision/NAME` or `file.py:factory`, at `width` times its stock width.

    `resolution` is a side, `(height, width)` or `"32x256"`. It defaults to the model's own, as does
    `num_classes`, which also counts tags or numbers. With `cut`, the network ends after the module
    of that name, with pooling and a new classifier.
    """
    if num_classes is not None and (not isinstance(num_classes, Integral) or num_classes < 1):
        raise WidthtuneError(f"num_classes must be a whole number from 1, not {num_classes!r}.")
    family = find_family(name, pretrained)
    builder = Builder(family, num_classes, channels, pretrained)
    side = family.resolution if resolution is None else checks.resolution(resolution)
    variant, stock = Variant(width, side, cut=checks.cut_name(cut)), Builder(family, None, channels)
    if builder.narrows(variant):
        raise WidthtuneError(
            f"Narrowing pretrained weights takes images. Build it at width 1, and pass it to "
            f"widthtune.narrow(model, {width!r}, batches)."
        )
    if pretrained and (
        variant.cut or (num_classes and num_classes != stock.outputs(stock.sample(variant), side))
    ):
        return builder.for_training(variant)  # the weights come with no classifier for this
    return builder.build(variant)
