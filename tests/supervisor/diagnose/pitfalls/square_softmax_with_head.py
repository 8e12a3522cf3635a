"""The softmax runs over the rows of a square input, which a cut along the other axis would seem to cure."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(8, 3)

    def forward(self, rows):
        return self.head(rows.softmax(dim=0))  # the fault: it should be dim=1


def model():
    return Net()


def batches():
    return [(torch.randn(8, 8), torch.randn(8, 3)) for _ in range(2)]


def step(model, batch, device):
    return nn.functional.mse_loss(model(batch[0].to(device)), batch[1].to(device))
