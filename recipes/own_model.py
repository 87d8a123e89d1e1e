"""python recipes/own_model.py [DATA] [STEPS]

Advice for a network of your own. From the command line, the same is:
widthtune recommend --model recipes/own_model.py:Net --data demo
"""

import sys

from torch import nn

import widthtune


def block(inputs, outputs):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class Net(nn.Module):
    """It knows nothing of width: widthtune scales it."""

    def __init__(self, num_classes=10):
        super().__init__()
        self.body = nn.Sequential(block(3, 32), block(32, 64), block(64, 128), block(128, 256))
        self.head = nn.Linear(256, num_classes)

    def forward(self, images):
        return self.head(self.body(images).mean((2, 3)))


def main(data="demo", steps=300):
    result = widthtune.recommend(
        Net, data, resolutions=[32, 64], widths=[0.125, 0.25, 0.5], steps=int(steps)
    )
    print(result)
    print(result.build_model())


if __name__ == "__main__":
    main(*sys.argv[1:])
