"""Caption decoder whose first state comes from picture features."""

import torch
import torch.nn.functional as F
from torch import nn


class Captions(nn.Module):
    def __init__(self):
        super().__init__()
        self.start = nn.Linear(5, 14)
        self.words = nn.Embedding(20, 4)
        self.gru = nn.GRU(4, 7, num_layers=2, batch_first=True)
        self.out = nn.Linear(7, 20)

    def forward(self, picture, ids):
        state = self.start(picture).view(-1, 2, 7).permute(1, 0, 2)
        states, _ = self.gru(self.words(ids), state)
        return self.out(states)


def model():
    return Captions()


def batches():
    return [(torch.randn(6, 5), torch.randint(20, (6, 8))) for _ in range(2)]


def step(model, batch, device):
    picture, ids = (part.to(device) for part in batch)
    return F.cross_entropy(model(picture, ids[:, :-1]).transpose(1, 2), ids[:, 1:])
