"""Next-chord model that works time-major inside and returns flat logits."""

import torch
import torch.nn.functional as F
from torch import nn


class Chords(nn.Module):
    def __init__(self):
        super().__init__()
        self.chords = nn.Embedding(12, 5)
        self.gru = nn.GRU(5, 7)
        self.out = nn.Linear(7, 12)

    def forward(self, songs):
        states, _ = self.gru(self.chords(songs.t()))
        flat = states.reshape(-1, 7)
        return self.out(flat)


def model():
    return Chords()


def batches():
    return [torch.randint(12, (6, 6)) for _ in range(2)]


def step(model, batch, device):
    songs = batch.to(device)
    logits = model(songs[:, :-1])
    return F.cross_entropy(logits, songs[:, 1:].t().flatten())
