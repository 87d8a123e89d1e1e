"""python recipes/paper/resolutions.py [--full]

Saturation and probes for ResNet18 on CIFAR-10 at a small, a fitting and an oversized resolution.
"""

from widthtune import probe_accuracies

import lab

full = lab.full_scale(__doc__)
width, sides = (1, (32, 224, 1024)) if full else (1 / 8, (32, 128, 320))
figure, panels = lab.plot(3, xlabel="Layer", xticks=range(1, 18, 2), ylim=(0, 1))
rows = []
for side, axes in zip(sides, panels, strict=True):
    trainer = lab.trained("resnet18", "cifar10", width, side, 0, full)
    found, profile, accuracy = trainer.batches.images, trainer.profile(), trainer.score().accuracy
    probes = probe_accuracies(
        trainer.model, trainer.labelled(found.train), trainer.labelled(found.val)
    )
    numbers = range(1, len(profile.layers) + 1)
    axes.bar(numbers, [layer.saturation for layer in profile.layers], label="saturation")
    axes.plot(
        numbers, [probes[layer.name] for layer in profile.layers], "ko-", label="probe accuracy"
    )
    axes.set_title(f"{side} px: {accuracy:.1%}")
    tails = "; ".join(f"layers {t.start + 1}-{t.stop}, ratio {t.ratio:.2f}" for t in profile.tails)
    row = {
        "resolution": side,
        "accuracy": accuracy,
        "mean_saturation": profile.mean,
        "tails": tails,
    }
    rows.append(row | {"probes": " ".join(f"{100 * share:.0f}" for share in probes.values())})
lab.save("resolutions", rows, figure, full)
