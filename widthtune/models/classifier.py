"""The output layer's first weights."""

from torch import Tensor, nn

from widthtune.flow import LAYERS
from widthtune.models.stages import record_calls


def output_layer(model: nn.Module, example: Tensor, outputs: int) -> nn.Linear | nn.Conv2d | None:
    """The last layer to run, if it has that many outputs."""
    layers = (model.get_submodule(call.name) for call in record_calls(model, example).walk()[::-1])
    last = next((layer for layer in layers if isinstance(layer, LAYERS)), None)
    return last if isinstance(last, nn.Linear | nn.Conv2d) and len(last.weight) == outputs else None


def zero_classifier(model: nn.Module, example: Tensor, classes: int) -> None:
    """For fine-tuning. The first gradients of a random classifier are noise, and spoil what the
    layers before it have learned: MobileNetV3 then ends six points lower."""
    if last := output_layer(model, example, classes):
        nn.init.zeros_(last.weight)
        if last.bias is not None:
            # A ReLU may follow a convolution, as in SqueezeNet, and passes no gradient at zero.
            nn.init.constant_(last.bias, float(isinstance(last, nn.Conv2d)))


def calm_classifier(model: nn.Module, classes: int) -> None:
    """Bring an output layer that is drawn far larger than torch's default down to that size.

    EfficientNets and MobileNets scale theirs by the number of classes, expecting 1,000. With ten,
    the logits start so large that a short run is spent on shrinking them, more so when wide.
    """
    layers = [part for part in model.modules() if isinstance(part, nn.Linear)]
    if layers and layers[-1].out_features == classes:
        weight = layers[-1].weight.data
        if (excess := weight.std() * (3 * weight.shape[1]) ** 0.5) > 3:
            weight /= excess
