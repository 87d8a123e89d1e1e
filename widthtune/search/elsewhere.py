"""`candidates`: each size as a small ONNX file, to be timed on another device."""

from importlib import resources
from math import inf, prod
from pathlib import Path
from typing import Any

from widthtune.errors import WidthtuneError
from widthtune.files import replace_file
from widthtune.progress import Progress, silent
from widthtune.search.lineup import Lineup, Models, listed
from widthtune.search.timers import Timer, file_name
from widthtune.settings import CANDIDATES, Offer, Saving, Setup, takes
from widthtune.training import onnx_runtime
from widthtune.training.start import open_job

SCRIPT = "time_candidates.py"
_LARGE = 1024  # numbers in a tensor


@takes(*CANDIDATES)
def write_candidates(
    model: Models = None, data: Any = None, *, progress: Progress = silent, **keywords: Any
) -> Path:
    """Write the sizes that `recommend` would choose from, with a script that times them.

    The script needs only ONNX Runtime. Give its table to `recommend` as `latencies`.
    """
    onnx_runtime.runtime()
    setup, offer = Setup.among(keywords), Offer.among({"max_latency": 1} | keywords)
    models = listed(model, setup.pretrained, keywords.get("checkpoint"))
    job = open_job(models[0], data, setup, keywords, progress)
    folder = job.check_out(Saving.among(keywords).out) or job.default_out("candidates")
    if any(folder.glob("*.onnx")) and not (folder / SCRIPT).exists():
        raise WidthtuneError(f"{folder} holds ONNX files already. Choose another --out.")
    lineup = Lineup(models, job, offer, Timer("", lambda *_: 1e-12, listed=True))
    variants = [v for space in lineup.sized(2, 1, inf).values() for v in space.variants]
    script = resources.files(__package__).joinpath(SCRIPT).read_bytes()
    replace_file(folder / SCRIPT, script)
    for number, variant in enumerate(variants):
        progress("Exporting", number, len(variants))
        if (candidates := lineup.candidates(variant)).possible(variant):
            builder = candidates.costs.builder
            network, shape = builder.sample(variant), (builder.channels, *variant.input)
            content = _without_weights(onnx_runtime.to_onnx(network, shape))
            replace_file(folder / file_name(variant), content)
    return folder


def _without_weights(content: bytes) -> bytes:
    """Large tensors are filled in when the file is opened, so that it is a few kilobytes.

    Each has a value of its own, or the runtime would share them, and be faster than it is.
    """
    import onnx
    from onnx import helper

    model = onnx.load_from_string(content)
    graph, nodes = model.graph, []
    for number, tensor in enumerate(list(graph.initializer)):
        if tensor.data_type == onnx.TensorProto.FLOAT and prod(tensor.dims) > _LARGE:
            dims, name = list(tensor.dims), tensor.name
            share = (1 + number / 1000) / (prod(dims[1:]) or 1)  # keeps the outputs' size
            value = helper.make_tensor("value", tensor.data_type, [1], [share])
            graph.initializer.remove(tensor)
            shape = helper.make_tensor(f"{name}/shape", onnx.TensorProto.INT64, [len(dims)], dims)
            graph.initializer.append(shape)
            nodes.append(helper.make_node("ConstantOfShape", [shape.name], [name], value=value))
    for node in nodes:
        graph.node.insert(0, node)
    return model.SerializeToString()
