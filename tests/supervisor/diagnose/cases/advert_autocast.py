"""Click model trained under bfloat16 autocast."""

import torch
import torch.nn.functional as F
from torch import nn


def model():
    return nn.Sequential(nn.Linear(12, 24), nn.GELU(), nn.LayerNorm(24), nn.Linear(24, 3))


def batches():
    return [(torch.randn(8, 12), torch.randint(3, (8,))) for _ in range(2)]


def step(model, batch, device):
    with torch.autocast(torch.device(device).type, dtype=torch.bfloat16):
        return F.cross_entropy(model(batch[0].to(device)), batch[1].to(device))
