"""Regularised perceptron that predicts whether a loan will default."""

import torch
import torch.nn.functional as F
from torch import nn

FEATURES, DECAY = 12, 0.01


class RiskModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(FEATURES, 16), nn.Tanh(), nn.Linear(16, 1))

    def penalty(self):
        return sum(weight.square().sum() for weight in self.parameters())

    def forward(self, loans):
        return self.layers(loans).squeeze(-1)


def model():
    return RiskModel()


def batches():
    loans, defaulted = torch.randn(20, FEATURES), torch.randint(2, (20,)).float()
    return zip(loans.split(8), defaulted.split(8), strict=False)


def step(model, batch, device):
    loans, defaulted = (tensor.to(device) for tensor in batch)
    loss = F.binary_cross_entropy_with_logits(model(loans), defaulted)
    return loss + DECAY * model.module.penalty()
