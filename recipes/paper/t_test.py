"""python recipes/paper/t_test.py [--full]

The relevant eigenspace of VGG13 and VGG19 on CIFAR-10, by a paired t-test over trained models.
"""

from dataclasses import asdict

from widthtune import relevant_eigenspace

import lab

full = lab.full_scale(__doc__)
width, seeds = (1, 30) if full else (1 / 8, 8)
deltas, rows = (0.9, 0.95, 0.99, 0.996, 0.999, 0.9995), []
figure, (axes,) = lab.plot(
    xlabel="Share of variance dropped", ylabel="Points gained by projection", xscale="log"
)
for depth in (13, 19):
    trainers = [
        lab.trained(f"vgg{depth}_bn", "cifar10", width, 32, seed, full) for seed in range(seeds)
    ]
    found = relevant_eigenspace(
        [trainer.model for trainer in trainers], *lab.splits(trainers[0]), deltas
    )
    for row in found.comparisons:
        rows.append(
            {
                "vgg": depth,
                "plain": found.accuracy,
                "total": found.total,
                **asdict(row),
                "relevant": row is found.relevant,
            }
        )
    gains = [100 * (row.accuracy - found.accuracy) for row in found.comparisons]
    axes.plot([1 - delta for delta in deltas], gains, "o-", label=f"VGG{depth}")
lab.save("t_test", rows, figure, full)
