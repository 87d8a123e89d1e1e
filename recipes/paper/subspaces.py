"""python recipes/paper/subspaces.py [--full]

Eigenspaces against random subspaces of the same size: VGG networks on CIFAR-10.
"""

from itertools import product

from widthtune import Projection
from widthtune.saturation.relevance import correct, fit_eigenspaces

import lab

full = lab.full_scale(__doc__)
depths, widths = (
    ((11, 13, 16, 19), (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16)) if full else ((13, 19), (1 / 8,))
)
deltas, rows = (0.8, 0.9, 0.95, 0.99, 0.999), []
figure, (axes,) = lab.plot(
    xlabel="Share of variance kept",
    ylabel="Accuracy over the plain network's",
    xticks=(0.8, 0.9, 1),
)
for depth, width in product(depths, widths):
    trainer = lab.trained(f"vgg{depth}_bn", "cifar10", width, 32, 0, full)
    train, val = lab.splits(trainer)
    spaces, plain = fit_eigenspaces(trainer.model, train), correct(trainer.model, val).mean()
    for kind, seed, style in (("eigenspace", None, "o-"), ("random", 0, "x--")):
        shares = []
        for delta in deltas:
            with Projection(trainer.model, spaces, delta, seed):
                shares.append(correct(trainer.model, val).mean() / plain)
            rows.append(
                {
                    "vgg": depth,
                    "width": width,
                    "plain": plain,
                    "subspace": kind,
                    "delta": delta,
                    "relative_accuracy": shares[-1],
                }
            )
        axes.plot(deltas, shares, style, label=f"VGG{depth} × {width:g}, {kind}")
lab.save("subspaces", rows, figure, full)
