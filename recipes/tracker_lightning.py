"""python recipes/tracker_lightning.py      (needs: pip install lightning)

The tracker as a Lightning callback, which logs each training epoch's profile.
"""

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset

import widthtune


class Saturation(lightning.Callback):
    def on_train_start(self, trainer, module):
        self.tracker = widthtune.SaturationTracker(module.network).__enter__()

    def on_train_epoch_end(self, trainer, module):
        self.tracker.reset()
        module.log_dict(self.tracker.history[-1].metrics())

    def on_train_end(self, trainer, module):
        self.tracker.__exit__()


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = widthtune.create_model("resnet18", width=0.125, num_classes=10)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def main():
    data = TensorDataset(torch.randn(256, 3, 32, 32), torch.randint(10, (256,)))
    trainer = lightning.Trainer(
        max_epochs=2, callbacks=[Saturation()], logger=False, enable_checkpointing=False
    )
    trainer.fit(Classifier(), DataLoader(data, 32))
    print("Mean saturation:", trainer.callback_metrics["saturation/mean"].item())


if __name__ == "__main__":
    main()
