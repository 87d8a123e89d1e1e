"""python recipes/latency_and_export.py [DATA] [STEPS] [EPOCHS]

The most accurate ResNet18 that answers in 5 ms here, trained and exported with torch.export.
"""

import sys

import torch

import widthtune


def main(data="demo", steps=300, epochs=15, latency="5ms"):
    result = widthtune.recommend(
        "resnet18",
        data,
        max_latency=latency,
        resolutions=[32, 64],
        widths=[0.125, 0.25, 0.5],
        steps=int(steps),
    )
    trained = result.train(epochs=int(epochs))
    model, preprocess, classes = widthtune.load(trained.directory)
    example = torch.zeros(1, preprocess.channels, result.resolution, result.resolution)
    torch.export.save(torch.export.export(model, (example,)), "model.pt2")
    print(f"model.pt2: {trained.accuracy:.1%} on {len(classes)} classes. Its input: {preprocess}")


if __name__ == "__main__":
    main(*sys.argv[1:])
