"""Lightning's own checkpoints, after each epoch."""

import sys

import lightning
import torch
from torch.utils.data import DataLoader


class Copier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.1), torch.nn.Linear(8, 4))

    def training_step(self, batch):
        return (self.layers(batch) - batch).square().mean()

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]


lightning.seed_everything(0)
trainer = lightning.Trainer(accelerator="gpu", devices=2, max_epochs=20, logger=False, enable_progress_bar=False)
trainer.fit(Copier(), DataLoader(torch.randn(96, 4), 8, shuffle=True), ckpt_path=sys.argv[1] if sys.argv[1:] else None)
