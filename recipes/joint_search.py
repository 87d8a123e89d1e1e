"""python recipes/joint_search.py [DATA] [STEPS] [TRIALS]

Your own Optuna study of learning rate and size, which starts from widthtune's advice.
"""

import sys

import optuna

import widthtune

WIDTHS, RESOLUTIONS = [0.125, 0.25, 0.5], [32, 64]
CUTS = ["none", "layer3"]


def main(data="demo", steps=300, trials=8):
    advice = widthtune.recommend(
        "resnet18", data, widths=WIDTHS, resolutions=RESOLUTIONS, cuts=CUTS, steps=int(steps)
    )

    def objective(trial):
        width = trial.suggest_categorical("width", WIDTHS)
        resolution = trial.suggest_categorical("resolution", RESOLUTIONS)
        cut = trial.suggest_categorical("cut", CUTS)
        lr = trial.suggest_float("lr", 1e-3, 3e-2, log=True)
        # Any training loop will do, with a SaturationTracker around its last pass.
        trained = widthtune.train("resnet18", data, width, resolution, cut=cut, lr=lr, epochs=2)
        widthtune.record_profile(trial, trained.profile)
        return trained.accuracy, trained.macs

    study = optuna.create_study(
        directions=["maximize", "minimize"], sampler=optuna.samplers.TPESampler(seed=0)
    )
    widthtune.seed_study(study, advice)
    study.optimize(objective, n_trials=int(trials))
    for trial in study.best_trials:
        print(trial.params, trial.values, "saturation", trial.user_attrs["mean_saturation"])


if __name__ == "__main__":
    main(*sys.argv[1:])
