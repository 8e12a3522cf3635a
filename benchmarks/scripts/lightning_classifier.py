"""A Lightning project: two devices, validation, a schedule that follows it, early stopping and the best checkpoint."""

import lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(784, 128), nn.LayerNorm(128), nn.ReLU(), nn.Linear(128, 10))

    def training_step(self, batch):
        return cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("held_out", cross_entropy(self.net(batch[0]), batch[1]), sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters())
        schedule = {"scheduler": torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer), "monitor": "held_out"}
        return {"optimizer": optimizer, "lr_scheduler": schedule}


lightning.seed_everything(0)
train, held_out = (TensorDataset(torch.randn(rows, 784), torch.randint(10, (rows,))) for rows in (8192, 512))
callbacks = [EarlyStopping("held_out"), ModelCheckpoint(monitor="held_out")]
trainer = lightning.Trainer(devices=2, max_epochs=3, callbacks=callbacks, logger=False, enable_progress_bar=False)
trainer.fit(Classifier(), DataLoader(train, 64, shuffle=True), DataLoader(held_out, 64))
