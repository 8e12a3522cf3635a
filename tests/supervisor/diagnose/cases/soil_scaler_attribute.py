"""Crop-yield regressor that scales its own inputs."""

import torch
import torch.nn.functional as F
from torch import nn


class Yield(nn.Module):
    def __init__(self):
        super().__init__()
        self.scales = torch.tensor([2.0, 0.5, 4.0, 1.5])
        self.net = nn.Sequential(nn.Linear(4, 8), nn.ELU(), nn.Linear(8, 1))

    def forward(self, soil):
        return self.net(soil / self.scales)


def model():
    return Yield()


def batches():
    return [(torch.randn(6, 4), torch.randn(6, 1)) for _ in range(2)]


def step(model, batch, device):
    return F.mse_loss(model(batch[0].to(device)), batch[1].to(device))
