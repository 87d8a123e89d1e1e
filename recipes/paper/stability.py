"""python recipes/paper/stability.py [--full]

How much the profile changes with the seed, beside how much accuracy does, on CIFAR-10.
"""

import numpy as np

import lab

full = lab.full_scale(__doc__)
width, seeds, vgg = (1, 100, "vgg16_bn") if full else (1 / 8, 8, "vgg13_bn")
figure, panels = lab.plot(2, xlabel="Layer", ylabel="Saturation", ylim=(0, 1))
rows = []
for model, axes in zip((vgg, "resnet18"), panels, strict=True):
    profiles, accuracies = [], []
    for seed in range(seeds):
        trainer = lab.trained(model, "cifar10", width, 32, seed, full)
        profiles.append([layer.saturation for layer in trainer.profile().layers])
        accuracies.append(trainer.score().accuracy)
    table = np.array(profiles)
    axes.errorbar(range(1, table.shape[1] + 1), table.mean(0), table.std(0, ddof=1), label=model)
    spreads = {
        "mean_saturation_sd_points": table.mean(1).std(ddof=1),
        "layer_sd_points": table.std(0, ddof=1).mean(),
        "accuracy_sd_points": np.std(accuracies, ddof=1),
    }
    rows.append(
        {"model": model, "seeds": seeds} | {key: 100 * value for key, value in spreads.items()}
    )
lab.save("stability", rows, figure, full)
