"""python recipes/paper/widths.py [--full]

ResNet18 on Imagenette at widths 1, 1/2 and 1/8.
"""

import lab

full = lab.full_scale(__doc__)
data, side = ("imagenette-320", 224) if full else ("imagenette", 48)
figure, (axes,) = lab.plot(xlabel="Layer", ylabel="Saturation", ylim=(0, 1))
rows = []
for width in (1, 1 / 2, 1 / 8):
    trainer = lab.trained("resnet18", data, width, side, 0, full)
    profile, accuracy = trainer.profile(), trainer.score().accuracy
    shares = [layer.saturation for layer in profile.layers]
    axes.plot(range(1, len(shares) + 1), shares, "o-", label=f"width {width:g}: {accuracy:.1%}")
    rows.append(
        {"width": width, "resolution": side, "accuracy": accuracy, "mean_saturation": profile.mean}
    )
lab.save("widths", rows, figure, full)
