"""Trainer's own checkpoints, from inside an epoch."""

import sys

import torch
from transformers import Trainer, TrainingArguments


class Regressor(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.1), torch.nn.Linear(8, 1))

    def forward(self, features, labels):
        return {"loss": (self.layers(features).squeeze(1) - labels).square().mean()}


torch.manual_seed(0)
rows = [{"features": row, "labels": row.sum()} for row in torch.randn(128, 4)]
settings = TrainingArguments("runs", num_train_epochs=2, save_steps=5, report_to=[], disable_tqdm=True)
Trainer(Regressor(), settings, train_dataset=rows).train(resume_from_checkpoint=sys.argv[1] if sys.argv[1:] else None)
