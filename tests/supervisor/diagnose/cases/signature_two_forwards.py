"""Siamese network that embeds two signatures in two calls."""

import torch
import torch.nn.functional as F
from torch import nn


class Signature(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(5, 8)
        self.register_buffer("window", torch.hamming_window(8))

    def forward(self, x):
        return self.body(x).tanh() * self.window


def model():
    return Signature()


def batches():
    return [(torch.randn(6, 5), torch.randn(6, 5), torch.rand(6)) for _ in range(2)]


def step(model, batch, device):
    left = model(batch[0].to(device))
    right = model(batch[1].to(device))
    return F.mse_loss(F.cosine_similarity(left, right), batch[2].to(device))
