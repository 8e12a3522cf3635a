"""Classifier that attends over a table of class descriptions."""

import torch
import torch.nn.functional as F
from torch import nn

DESCRIPTIONS = torch.linspace(-3, 9, 40).sin().view(10, 4)


class ZeroShot(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Linear(5, 4)
        self.out = nn.Linear(4, 3)

    def forward(self, x, table):
        weights = (self.query(x) @ table.T).softmax(1)
        return self.out(weights @ table)


def model():
    return ZeroShot()


def batches():
    return [(torch.randn(6, 5), torch.randint(3, (6,))) for _ in range(2)]


def step(model, batch, device):
    logits = model(batch[0].to(device), DESCRIPTIONS.to(device))
    return F.cross_entropy(logits, batch[1].to(device))
