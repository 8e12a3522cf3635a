"""Income classifier with its own sharding."""

import torch
import torch.nn.functional as F
from torch import nn


def model():
    return nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 2))


def batches():
    return [(torch.randn(8, 5), torch.randint(2, (8,))) for _ in range(2)]


def shard(batch, rank, world):
    return [part[::world] for part in batch]


def step(model, batch, device):
    return F.cross_entropy(model(batch[0].to(device)), batch[1].to(device))
