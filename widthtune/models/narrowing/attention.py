"""Change the queries so that, with only the kept keys, attention goes where it went."""

from collections import Counter
from math import prod

from torch import Tensor

from widthtune.models.narrowing.channels import Channels, Site
from widthtune.models.narrowing.pairing import Pairing
from widthtune.models.narrowing.readings import Observed
from widthtune.models.narrowing.regression import rebuild
from widthtune.models.narrowing.trace import Trace
from widthtune.models.steps import Step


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


def _barred(wide: Channels, sites: list[Site], values: Tensor) -> set[int]:
    """Channels that can't be replaced by mixtures: they pass through something that is not
    linear, serve in more than one product, or stand for several rows of a weight."""
    pairs = ((site.queries, site.read) for site in sites if site.queries is not None)
    products = [ids for pair in pairs for ids in pair if ids is not None]
    barred = set(values[wide.unmixable()].tolist())
    weights = [[ids] for widths in wide.state.values() for ids in widths.values()]
    for parts in (products, *weights):
        uses = Counter(value for ids in parts for value in values[ids].flatten().tolist())
        barred.update(value for value, count in uses.items() if count > 1)
    return barred


def refit_queries(pairing: Pairing, observed: list[Observed], state: dict[str, Tensor]) -> set[int]:
    """Writes the new queries over the kept ones in the wide `state`, where they are linear in it.
    Returns the numbers of the sites where they are."""
    wide, sites = pairing.wide, pairing.wide.sites[: len(observed)]
    values = wide.channels(products=False)
    barred, fitted = _barred(wide, sites, values), set()
    axes = [
        (state[name].movedim(dim, -1), values[ids.flatten()])
        for name, widths in wide.state.items()
        for dim, ids in widths.items()
    ]
    for site, seen in zip(sites, observed, strict=True):  # the targets of the layers that make them
        if site.written is not None and site.queries is None:
            made = values[site.written.flatten()]
            axes += [(part, made) for part in (seen.mean, seen.outputs) if part is not None]
    for number, site in enumerate(sites):
        if site.queries is None or barred & set(values[site.queries].flatten().tolist()):
            continue
        narrow, reading = pairing.narrow.sites[number], observed[number].reading
        assert reading and site.read is not None and narrow.read is not None
        ratio = _temperature(wide.trace, site.step)
        ratio /= _temperature(pairing.narrow.trace, narrow.step)
        for head, queries in enumerate(values[site.queries]):
            kept, _ = pairing.places(site.read[head], narrow.read[head])
            keys = reading.rows[:, head]
            mixture = ratio * rebuild(keys[:, kept], keys, kept, centred=True)
            for tensor, held in axes:
                if queries[0] in held:
                    places = (queries[:, None] == held).int().argmax(1)
                    tensor[..., places[kept]] = tensor[..., places] @ mixture.T
        fitted.add(number)
    return fitted
