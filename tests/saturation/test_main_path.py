"""The same profile, and the same logits, whatever a model returns and however it is called."""

import warnings
from collections import OrderedDict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.overrides import BaseTorchFunctionMode, _get_current_function_mode_stack

import widthtune
from widthtune import SaturationTracker, create_model
from widthtune.flow import logits_of, main_output

from samples import tiny


@dataclass(slots=True)
class Result:
    features: torch.Tensor
    scores: torch.Tensor


@dataclass
class HuggingFaceOutput(OrderedDict):
    """Like transformers' ModelOutput: a dataclass, and a mapping of the fields that are set."""

    loss: torch.Tensor
    logits: torch.Tensor
    hidden_states: tuple

    def __post_init__(self):
        self.update(vars(self))


Pair = namedtuple("Pair", "aux_logits scores")
RETURNS = {
    "features, logits": lambda o: (o.features, o.logits),
    "logits, features": lambda o: (o.logits, o.features),
    "maps, logits": lambda o: [[o.early, o.late], o.logits],
    "aux, logits": lambda o: (o.aux, o.logits),
    "logits, aux": lambda o: (o.logits, o.aux),
    "loss, guesses, logits": lambda o: (o.logits.sum() + o.aux.sum(), o.logits.argmax(1), o.logits),
    "probabilities, logits": lambda o: (o.logits.softmax(1), o.logits),
    "dict": lambda o: {"aux": o.aux, "out": o.logits},
    "dict with other names": lambda o: {"a": o.features, "b": o.aux, "c": None, "d": o.logits},
    "named tuple": lambda o: Pair(o.aux, o.logits),
    "dataclass": lambda o: Result(o.features, o.logits),
    "namespace": lambda o: o,
    "hugging face": lambda o: HuggingFaceOutput(o.logits.sum(), o.logits, (o.early, o.late)),
}


class Branching(nn.Module):
    def __init__(self, returns=lambda o: o.logits, num_classes=3):
        super().__init__()
        self.returns = returns
        self.stem, self.aux = nn.Conv2d(3, 8, 3, 2), nn.Linear(8, num_classes)
        self.body = nn.Sequential(nn.Conv2d(8, 8, 3, 1, 1), nn.ReLU(), nn.Conv2d(8, 16, 3, 1, 1))
        self.shortcut, self.fc = nn.Conv2d(8, 16, 1), nn.Linear(16, num_classes)

    def trunk(self, x):
        early = self.stem(x).relu()
        return early, (self.body(early) + self.shortcut(early)).relu()

    def forward(self, x):
        early, late = self.trunk(x)
        features, aux = late.mean((2, 3)), self.aux(early.mean((2, 3)))
        parts = {"early": early, "late": late, "features": features, "aux": aux}
        return self.returns(SimpleNamespace(**parts, logits=self.fc(features)))


def track(model, call=None, side=16):
    batches = torch.randn(3, 32, 3, side, side, generator=torch.Generator().manual_seed(0))
    with SaturationTracker(model) as tracker:
        for batch in batches:
            (model if call is None else call)(batch)
    assert not _get_current_function_mode_stack()
    return tracker.profile()


@pytest.mark.parametrize("returns", RETURNS.values(), ids=RETURNS)
def test_the_main_path_whatever_is_returned(returns):
    model = Branching()
    plain = track(model)
    assert [layer.name for layer in plain.layers] == ["stem", "body.0", "body.2"]
    model.returns = returns
    assert track(model) == track(model, model.forward) == plain


@pytest.mark.parametrize("classes", [3, 16, 40])  # fewer than the features, as many, and more
@pytest.mark.parametrize("returns", RETURNS.values(), ids=RETURNS)
def test_the_logits_whatever_is_returned(returns, classes):
    model, batch = Branching(num_classes=classes), torch.randn(2, 3, 8, 8)
    expected, model.returns = model(batch), returns
    for logits in (logits_of(model), logits_of(model, classes)):
        assert torch.equal(logits(batch), expected) and torch.equal(logits(batch), expected)


def test_names_and_shapes_alone_find_most_logits():
    features, logits = torch.zeros(2, 8), torch.zeros(2, 3)
    for output in ((features, logits), (logits, features), {"aux": logits + 1, "out": logits}):
        assert main_output(output) is logits
    assert main_output((logits, features), classes=8) is features


@pytest.mark.parametrize("name", ["features, logits", "maps, logits", "dict", "dataclass"])
def test_such_a_model_is_scaled_and_keeps_its_classes(name):
    model = create_model(lambda num_classes: Branching(RETURNS[name], num_classes), 2, 16, 5)
    assert (model.fc.in_features, model.fc.out_features) == (32, 5)


def test_logits_that_feed_a_decoder_are_not_taken_for_features():
    class Decoding(nn.Sequential):
        def forward(self, x):
            logits = self[0](x)
            return logits, self[1](logits)

    with pytest.raises(widthtune.WidthtuneError, match="with the model's output"):
        create_model(lambda: Decoding(tiny(16), nn.Linear(16, 64)), 0.5, 16, 16)


def test_training_uses_the_logits(colours):
    def train(name):
        options = {"resolution": 16, "epochs": 5, "out": name}
        return widthtune.train(lambda: Branching(RETURNS[name]), colours, **options)

    first, second = train("logits, aux"), train("aux, logits")
    assert (first.accuracy, first.profile) == (second.accuracy, second.profile)


@pytest.mark.parametrize(
    "name", ["seresnet18", "torchvision/googlenet", "vit_tiny_patch16_224", "convnext_atto"]
)
def test_forward_called_directly_gives_the_same_profile(name):
    model = create_model(name, 0.125, 32, 10).eval()
    with torch.no_grad():
        assert track(model, model.forward, 32) == track(model, side=32)


def test_parts_called_from_a_wrapper_give_the_same_profile():
    model = Branching()
    expected = track(model)
    assert track(model, model.trunk).layers == expected.layers
    assert track(model, lambda x: model(x=x)) == expected
    wrapper = nn.ModuleDict({"net": model})  # as a Lightning module, which has no forward

    def training_step(x):
        sum(part.sum() for part in model(x)).backward()

    model.returns = RETURNS["aux, logits"]
    found = track(wrapper, training_step)
    assert [(layer.name, layer.dimension) for layer in found.layers] == [
        (f"net.{layer.name}", layer.dimension) for layer in expected.layers
    ]


def test_a_first_layer_called_twice_through_forward():
    shared = nn.Conv2d(3, 3, 3)
    model = nn.Sequential(shared, nn.ReLU(), shared, nn.Conv2d(3, 2, 1))
    profile = track(model, model.forward)
    assert profile == track(model) and [layer.name for layer in profile.layers] == ["0", "0#2"]


def test_forward_from_other_threads_and_inside_the_callers_modes():
    model, batch = Branching(), torch.randn(32, 3, 16, 16)
    with SaturationTracker(model) as tracker, ThreadPoolExecutor(1) as pool:
        pool.submit(model.forward, batch).result()
        expected = tracker.profile()
    with SaturationTracker(model) as tracker:
        torch.set_default_device("cpu")
        with torch.device("cpu"), BaseTorchFunctionMode():
            model.forward(batch)
        torch.set_default_device(None)
        assert tracker.profile() == expected and len(expected.layers) == 3
        assert not _get_current_function_mode_stack()


class Backend:
    """Counts compilations, and runs of what was compiled."""

    compiled = ran = 0

    def __call__(self, graph, inputs):
        self.compiled += 1

        def run(*args):
            self.ran += 1
            return graph(*args)

        return run


@pytest.mark.filterwarnings("error:.*global hooks")
@pytest.mark.parametrize("fullgraph", [False, True])
def test_compiled_calls_give_the_same_profile(fullgraph):
    model, options = Branching(), {"backend": "eager", "fullgraph": fullgraph}
    expected, compiled = track(model), torch.compile(model, **options)
    assert track(model, compiled) == track(compiled) == expected
    step = torch.compile(lambda x: model(x).sum(), **options)
    step(torch.randn(32, 3, 16, 16))  # compiled before the tracker came
    assert track(model, step) == expected
    model.compile(**options)
    assert track(model) == expected


def test_compiled_models_keep_their_caches():
    backend, batch = Backend(), torch.randn(32, 3, 16, 16)
    ours, other = (torch.compile(model, backend=backend) for model in (Branching(), tiny()))
    ours(batch), other(batch)
    before = backend.compiled
    track(ours, lambda x: (ours(x), other(x)))
    backend.ran = 0
    ours(batch), other(batch)
    assert (backend.compiled, backend.ran) == (before, 2)


def test_trackers_that_overlap_leave_torch_as_it_was():
    backend, filters = Backend(), list(warnings.filters)
    first, second = SaturationTracker(tiny()).__enter__(), SaturationTracker(tiny()).__enter__()
    first.__exit__()
    assert not torch.backends.mha.get_fastpath_enabled()
    second.__exit__()
    assert torch.backends.mha.get_fastpath_enabled() and warnings.filters == filters
    torch.compile(torch.sin, backend=backend)(torch.ones(1))
    assert backend.ran == 1
