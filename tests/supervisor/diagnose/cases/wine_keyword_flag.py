"""Wine grader whose forward takes an option by keyword."""

import torch
import torch.nn.functional as F
from torch import nn


class Grader(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 4))

    def forward(self, x, log=False):
        return self.net(x).log_softmax(1) if log else self.net(x)


def model():
    return Grader()


def batches():
    return [(torch.randn(8, 5), torch.randint(4, (8,))) for _ in range(2)]


def step(model, batch, device):
    scores = model(batch[0].to(device), log=True)
    return F.nll_loss(scores, batch[1].to(device))
