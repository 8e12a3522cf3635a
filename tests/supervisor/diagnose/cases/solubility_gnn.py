"""One round of message passing over molecules of five atoms."""

import torch
import torch.nn.functional as F
from torch import nn


class Solubility(nn.Module):
    def __init__(self):
        super().__init__()
        self.message = nn.Linear(4, 6)
        self.out = nn.Linear(6, 1)

    def forward(self, atoms, bonds):
        nodes = self.message(atoms.flatten(0, 1)).tanh()
        source, target = bonds.flatten(0, 1).unbind(1)
        nodes = nodes.index_add(0, target, nodes[source])
        return self.out(nodes.view(len(atoms), 5, 6).tanh().mean(1))[:, 0]


def model():
    return Solubility()


def batches():
    for _ in range(2):
        bonds = torch.randint(5, (6, 7, 2)) + 5 * torch.arange(6).view(6, 1, 1)
        yield {"atoms": torch.randn(6, 5, 4), "bonds": bonds, "log_s": torch.randn(6)}


def step(model, batch, device):
    predicted = model(atoms=batch["atoms"].to(device), bonds=batch["bonds"].to(device))
    return F.smooth_l1_loss(predicted, batch["log_s"].to(device))
