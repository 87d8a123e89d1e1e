"""python recipes/own_folder.py FOLDER [STEPS]

From a folder with one subfolder per class to advice and a report to pass on.
"""

import sys

import widthtune


def main(folder, steps=300):
    result = widthtune.recommend("resnet18", folder, steps=int(steps), on_trial=announce)
    print(result)
    result.save_html("report.html")


def announce(trial):
    print(f"Tried width {trial.width} at {trial.resolution} px in {trial.seconds:.0f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
