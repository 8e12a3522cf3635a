"""Toxicity scorer that leaves no_sync just before backward."""

import torch
import torch.nn.functional as F
from torch import nn

strategies = ["ddp"]


def model():
    return nn.Sequential(nn.Linear(5, 8), nn.GELU(), nn.Linear(8, 1))


def batches():
    return [(torch.randn(6, 5), torch.rand(6, 1)) for _ in range(2)]


def step(model, batch, device):
    with model.no_sync():
        scores = model(batch[0].to(device))
    loss = F.binary_cross_entropy_with_logits(scores, batch[1].to(device))
    loss.backward()
    return loss.detach()
