"""python recipes/dask_cluster.py [DATA] [STEPS] [ADDRESS]      (needs: pip install ".[dask]")

A sweep on two local workers or, given its address, on a cluster that is running.
"""

import sys

import widthtune


def main(data="demo", steps=300, address=None):
    place = {"scheduler": address} if address else {"workers": 2}
    grid = {"widths": [0.125, 0.25], "resolutions": [32, 64], "sweep": True}
    print(widthtune.recommend("resnet18", data, steps=int(steps), **grid, **place))


if __name__ == "__main__":  # workers import this file
    main(*sys.argv[1:])
