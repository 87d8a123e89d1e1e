"""python recipes/objective_lightning.py [STEPS]      (needs: pip install lightning)

Size the network inside a Lightning module. The task is made up: to tell an image's brightness.
"""

import sys

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset

import widthtune


class Regressor(lightning.LightningModule):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def loss(self, images, values):
        return torch.nn.functional.mse_loss(self.network(images)[:, 0], values)

    def training_step(self, batch):
        return self.loss(*batch)

    def validation_step(self, batch):
        self.log("r2", 1 - self.loss(*batch) / batch[1].var())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def loader(count, shape):
    values = torch.randn(count)
    return DataLoader(
        TensorDataset(torch.randn(count, *shape) + values.view(-1, 1, 1, 1), values), 32
    )


def objective(model, input_shape, steps, seed):
    lightning.seed_everything(seed, verbose=False)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_steps=steps, enable_checkpointing=False, **quiet)
    trainer.fit(module := Regressor(model), loader(1024, input_shape))
    return trainer.validate(module, loader(256, input_shape), verbose=False)[0]["r2"]


def main(steps=100):
    sizes = {"widths": [0.125, 0.25], "resolutions": [32]}
    print(
        widthtune.recommend(
            "resnet18", objective=objective, num_classes=1, steps=int(steps), **sizes
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
