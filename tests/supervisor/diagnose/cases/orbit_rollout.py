"""Rolls a GRU cell forward to predict five positions of a satellite."""

import torch
from torch import nn


class Rollout(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(3, 7)
        self.move = nn.Linear(7, 3)

    def forward(self, position):
        state, path = None, []
        for _ in range(5):
            state = self.cell(position, state)
            position = position + self.move(state)
            path.append(position)
        return torch.stack(path)


def model():
    return Rollout()


def batches():
    return [(torch.randn(8, 3), torch.randn(8, 5, 3)) for _ in range(2)]


def step(model, batch, device):
    path = model(batch[0].to(device))
    return (path.transpose(0, 1) - batch[1].to(device)).square().mean()
