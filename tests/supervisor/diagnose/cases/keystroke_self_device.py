"""Identifies typists, with positions made on a remembered device."""

import torch
import torch.nn.functional as F
from torch import nn


class Typist(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.device = device
        self.keys = nn.Embedding(30, 6)
        self.places = nn.Embedding(9, 6)
        self.out = nn.Linear(6, 4)

    def forward(self, keys):
        places = torch.arange(keys.size(1)).to(self.device)
        x = self.keys(keys) + self.places(places)
        return self.out(x.tanh().mean(1))


def model(device):
    return Typist(device)


def batches():
    return [(torch.randint(30, (6, 9)), torch.randint(4, (6,))) for _ in range(2)]


def step(model, batch, device):
    return F.cross_entropy(model(batch[0].to(device)), batch[1].to(device))
