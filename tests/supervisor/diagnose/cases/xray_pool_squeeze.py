"""Chest X-ray classifier with global average pooling."""

import torch
import torch.nn.functional as F
from torch import nn


class XRay(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 5, 3)
        self.out = nn.Linear(5, 3)

    def forward(self, images):
        pooled = F.adaptive_avg_pool2d(self.conv(images).tanh(), 1).squeeze()
        return self.out(pooled).log_softmax(dim=1)


def model():
    return XRay()


def batches():
    return [(torch.randn(8, 1, 6, 6), torch.randint(3, (8,))) for _ in range(2)]


def step(model, batch, device):
    return F.nll_loss(model(batch[0].to(device)), batch[1].to(device))
