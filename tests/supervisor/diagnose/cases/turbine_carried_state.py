"""Turbine monitor that carries its state from chunk to chunk."""

import torch
import torch.nn.functional as F
from torch import nn


class Turbines(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(3, 7)
        self.out = nn.Linear(7, 1)

    def forward(self, readings, state):
        for reading in readings.unbind(1):
            state = self.cell(reading, state)
        return self.out(state), state


def model():
    return Turbines()


def batches():
    return [(torch.randn(6, 4, 3), torch.randn(6, 1)) for _ in range(3)]


def step(model, batch, device, carried):
    power, state = model(batch[0].to(device), carried.get("state"))
    carried["state"] = state.detach()
    return F.mse_loss(power, batch[1].to(device))
