"""Topic classification with a convolutional text encoder, in Lightning."""

import lightning as L
import torch
import torch.nn.functional as F
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

VOCAB, TOPICS, LENGTH = 60, 3, 10
BATCH_SIZE = 4


def documents(n, seed):
    g = torch.Generator().manual_seed(seed)
    topics = torch.randint(TOPICS, (n,), generator=g)
    words = torch.randint(VOCAB // 2, (n, LENGTH), generator=g) + topics[:, None] * (VOCAB // 4)
    return TensorDataset(words, topics)


class TopicModel(L.LightningModule):
    def __init__(self, width=16):
        super().__init__()
        self.embedding = nn.Embedding(VOCAB, width)
        self.convs = nn.ModuleList(nn.Conv1d(width, 8, k) for k in (2, 3))
        self.classifier = nn.Linear(16, TOPICS)

    def forward(self, words):
        x = self.embedding(words).transpose(1, 2)
        return self.classifier(torch.cat([conv(x).relu().amax(2) for conv in self.convs], 1))

    def training_step(self, batch, batch_idx):
        words, topics = batch
        loss = F.cross_entropy(self(words), topics)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, batch_idx):
        words, topics = batch
        logits = self(words)
        scores = {"val_loss": F.cross_entropy(logits, topics), "val_acc": (logits.argmax(1) == topics).float().mean()}
        self.log_dict(scores, on_epoch=True, sync_dist=True)

    def on_train_epoch_end(self):
        metrics = self.trainer.callback_metrics
        self.print(f"epoch {self.current_epoch}: val_loss {metrics['val_loss']:.4f} val_acc {metrics['val_acc']:.4f}")

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


if __name__ == "__main__":
    L.seed_everything(8)
    trainer = L.Trainer(
        accelerator="gpu",
        strategy="ddp",
        max_epochs=2,
        logger=CSVLogger("logs", name="topics"),
        log_every_n_steps=2,
        num_sanity_val_steps=0,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    train_loader = DataLoader(documents(32, seed=0), batch_size=BATCH_SIZE, shuffle=True)
    val_loader = DataLoader(documents(16, seed=1), batch_size=BATCH_SIZE)
    trainer.fit(TopicModel(), train_loader, val_loader)
