"""Healthy: a LightningModule that logs its learning rate, which it reads from its trainer."""

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Net(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 4))

    def training_step(self, batch, index):
        x, y = batch
        self.log("lr", self.optimizers().param_groups[0]["lr"])
        return nn.functional.cross_entropy(self.body(x), y)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-2)


if __name__ == "__main__":
    L.seed_everything(0)
    rows = TensorDataset(torch.randn(80, 8), torch.randint(4, (80,)))
    trainer = L.Trainer(
        accelerator="gpu",
        devices=2,
        strategy="ddp",
        max_epochs=1,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
    )
    trainer.fit(Net(), DataLoader(rows, 4, shuffle=True))
