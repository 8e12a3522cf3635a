"""Small convolutional classifier of galaxy shapes."""

import torch
import torch.nn.functional as F
from torch import nn

BATCH = 6


class Galaxies(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 4, 3)
        self.out = nn.Linear(64, 3)

    def forward(self, images):
        flat = self.conv(images).tanh().reshape(BATCH, -1)
        return self.out(flat)


def model():
    return Galaxies()


def batches():
    return [(torch.randn(BATCH, 1, 6, 6), torch.randint(3, (BATCH,))) for _ in range(2)]


def step(model, batch, device):
    return F.cross_entropy(model(batch[0].to(device)), batch[1].to(device))
