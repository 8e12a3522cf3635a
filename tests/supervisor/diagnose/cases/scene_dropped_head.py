"""Scene classifier with an auxiliary head that training ignores."""

import torch
import torch.nn.functional as F
from torch import nn


class Scenes(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(5, 7)
        self.main = nn.Linear(7, 3)
        self.auxiliary = nn.Linear(7, 3)

    def forward(self, x):
        x = self.body(x).tanh()
        return self.main(x), self.auxiliary(x)


def model():
    return Scenes()


def batches():
    return [(torch.randn(6, 5), torch.randint(3, (6,))) for _ in range(3)]


def step(model, batch, device):
    logits, _ = model(batch[0].to(device))
    return F.cross_entropy(logits, batch[1].to(device))
