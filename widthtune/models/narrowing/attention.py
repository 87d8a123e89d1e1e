"""Change the queries so that, with only the kept keys, attention goes where it went."""

from collections import Counter
from math import prod

import torch
from torch import Tensor

from widthtune.models.axes import Step
from widthtune.models.narrowing.pairing import Pairing
from widthtune.models.narrowing.readings import Observed
from widthtune.models.narrowing.regression import rebuild
from widthtune.models.narrowing.trace import Trace


def _temperature(trace: Trace, product: Step) -> float:
    """The numbers that the module multiplies by, from the softmax before this one up to it."""
    factors: list[float] = []
    passed = False
    for step in trace.steps:
        passed |= step is product
        if "softmax" in step.op:
            if passed:
                break
            factors = []
        number = step.arguments.get("other")
        if step.layer == product.layer and isinstance(number, int | float) and number:
            factors.append(number ** {"mul": 1, "div": -1}.get(step.op, 0))
    return prod(factors)


def refit_queries(pairing: Pairing, observed: list[Observed], state: dict[str, Tensor]) -> set[int]:
    """Writes the new queries over the kept ones in the wide `state`, where they are linear in it.
    Returns the numbers of the sites where they are."""
    wide = pairing.wide
    values = wide.channels(products=False)
    sites = wide.sites[: len(observed)]
    products = [part for s in sites if s.queries is not None for part in (s.queries, s.read)]
    uses = Counter(value for part in products for value in values[part].flatten().tolist())
    barred = {*values[wide.nonlinear()].tolist(), *(value for value, n in uses.items() if n > 1)}
    holders = (
        [
            (state[name].movedim(dim, -1), values[ids.flatten()])
            for name, widths in wide.state.items()
            for dim, ids in widths.items()
        ]
        if products
        else []
    )
    fitted = set()
    for number, (site, narrow, seen) in enumerate(
        zip(sites, pairing.narrow.sites, observed, strict=False)
    ):
        if site.queries is None or barred & set(values[site.queries].flatten().tolist()):
            continue
        assert seen.reading and site.read is not None and narrow.read is not None
        ratio = _temperature(wide.trace, site.step) / _temperature(
            pairing.narrow.trace, narrow.step
        )
        holding = [(t, held) for t, held in holders if torch.isin(values[site.queries[0, 0]], held)]
        for head, queries in enumerate(values[site.queries]):
            kept, _ = pairing.places(site.read[head], narrow.read[head])
            keys = seen.reading.rows[:, head]
            mixture = ratio * rebuild(keys[:, kept], keys, kept, centred=True)
            for tensor, held in holding:
                places = (queries[:, None] == held).int().argmax(1)
                tensor[..., places[kept]] = tensor[..., places] @ mixture.T
        fitted.add(number)
    return fitted
