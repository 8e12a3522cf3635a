"""Cough classifier that reads each recording's last valid frame."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


class Cough(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(4, 7, batch_first=True)
        self.out = nn.Linear(7, 3)

    def forward(self, frames, counts):
        states, _ = self.gru(frames)
        return self.out(torch.stack([row[counts[i] - 1] for i, row in enumerate(states)]))


def model():
    return Cough()


def batches():
    for counts in ([9, 4, 6, 2, 8, 3], [5, 7, 2, 9, 3, 6]):
        yield torch.randn(6, 9, 4), np.array(counts), torch.randint(3, (6,))


def step(model, batch, device):
    frames, counts, kinds = batch
    return F.cross_entropy(model(frames.to(device), counts), kinds.to(device))
