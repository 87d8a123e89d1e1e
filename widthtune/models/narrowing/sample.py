"""A bounded number of the user's inputs, as one batch."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, SequentialSampler

from widthtune.errors import WidthtuneError
from widthtune.flow import tensors
from widthtune.models.narrowing.trace import Trace

FEWEST_INPUTS, MOST_INPUTS = 128, 512
_MACS = 75e9  # cheap networks get more than the fewest, up to this much work
_LARGEST_ACTIVATION = 1 << 26  # numbers, for the whole sample
_MOST_SKIPPED = 64
_REMEDY = "Pass a DataLoader, or a list of input batches or of (inputs, labels) pairs."


def inputs_of(batches: Iterable[Any]) -> Iterator[Tensor]:
    """Data is often stored class by class, so what can be shuffled is, and a long list gives a
    few inputs of each batch."""
    generator = torch.Generator().manual_seed(0)
    spread = 0
    if isinstance(batches, Tensor):
        batches = [batches]
    if type(batches) is DataLoader and isinstance(batches.sampler, SequentialSampler):
        if batches.batch_size:
            options: dict[str, Any] = {
                "collate_fn": batches.collate_fn,
                "num_workers": batches.num_workers,
            }
            batches = DataLoader(
                batches.dataset, batches.batch_size, shuffle=True, generator=generator, **options
            )
    elif isinstance(batches, list | tuple):
        spread = len(batches)
        batches = [batches[place] for place in torch.randperm(spread, generator=generator)]
    elif not isinstance(batches, Iterable):
        raise WidthtuneError(f"`batches` is a {type(batches).__name__}. {_REMEDY}")
    for batch in batches:
        if not (found := tensors(batch)) or not found[0].ndim:
            raise WidthtuneError(f"A batch is a {type(batch).__name__}, with no inputs. {_REMEDY}")
        inputs = max(found, key=Tensor.dim) if isinstance(batch, Mapping) else found[0]
        if len(inputs):
            yield inputs.detach()[:: max(1, spread * len(inputs) // MOST_INPUTS)]


def first_batch(inputs: Iterator[Tensor]) -> Tensor:
    if (first := next(inputs, None)) is None:
        raise WidthtuneError(f"`batches` is empty, or has been read to its end already. {_REMEDY}")
    return first


def as_computed(batch: Tensor) -> Tensor:
    return (batch.float() if batch.is_floating_point() else batch).cpu().contiguous()


def sample_size(pair: Trace) -> int:
    """`pair` is a trace of two inputs."""
    affordable = min(max(2 * _MACS / pair.macs(), FEWEST_INPUTS), MOST_INPUTS)
    return int(max(2, min(affordable, 2 * _LARGEST_ACTIVATION / pair.largest())))


def gather(first: Tensor, rest: Iterator[Tensor], count: int) -> Tensor:
    """Up to `count` inputs, of the first batch's size."""
    parts: list[Tensor] = []
    batch: Tensor | None = first
    skipped = 0
    while batch is not None and skipped < _MOST_SKIPPED:
        if batch.shape[1:] == first.shape[1:]:
            order = torch.randperm(len(batch), generator=torch.Generator().manual_seed(0))
            parts.append(as_computed(batch[order[:count].to(batch.device)]))
            count -= len(parts[-1])
        else:
            skipped += 1
        batch = next(rest, None) if count else None
    sample = torch.cat(parts)
    if not sample.isfinite().all():
        raise WidthtuneError("The batches hold NaN or infinite values. Pass inputs without them.")
    return sample
