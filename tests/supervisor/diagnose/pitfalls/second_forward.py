"""DDP broadcasts the buffers again before the second forward, and backward still needs them."""

import torch
from torch import nn

strategies = ["ddp"]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(6, 4)
        self.register_buffer("steps", torch.zeros(1))
        self.register_buffer("scales", torch.rand(4))

    def forward(self, rows):
        return self.layer(rows) * self.scales


def model():
    return Net()


def batches():
    return [torch.randn(8, 6) for _ in range(2)]


def step(model, batch, device):
    first = model(batch.to(device))
    second = model(batch.to(device) + 1)  # the fault
    return (first * second).mean()
