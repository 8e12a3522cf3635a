"""Lightning with DeepSpeed. The first argument is the strategy."""

import sys

import lightning
import torch
from torch.utils.data import DataLoader


class Copier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 4))

    def training_step(self, batch):
        return (self.layers(batch) - batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


lightning.seed_everything(0)
trainer = lightning.Trainer(
    accelerator="gpu", devices=2, strategy=sys.argv[1], max_epochs=3, logger=False, enable_progress_bar=False
)
trainer.fit(Copier(), DataLoader(torch.randn(96, 4), 8, shuffle=True))
