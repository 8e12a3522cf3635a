"""Headline classifier over an EmbeddingBag of n-grams."""

import torch
import torch.nn.functional as F
from torch import nn


class Headlines(nn.Module):
    def __init__(self):
        super().__init__()
        self.bag = nn.EmbeddingBag(60, 8)
        self.out = nn.Linear(8, 4)

    def forward(self, grams, offsets):
        return self.out(self.bag(grams, offsets))


def model():
    return Headlines()


def batches():
    for counts in ([2, 3, 2, 6, 5, 4], [5, 6, 4, 1, 2, 2]):
        offsets = torch.tensor([0, *counts[:-1]]).cumsum(0)
        yield torch.randint(60, (sum(counts),)), offsets, torch.randint(4, (6,))


def step(model, batch, device):
    grams, offsets, desks = (part.to(device) for part in batch)
    return F.cross_entropy(model(grams, offsets), desks)
