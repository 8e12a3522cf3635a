"""Income classifier sharded as DistributedSampler would."""

import torch
import torch.nn.functional as F
from torch import nn


def model():
    return nn.Sequential(nn.Linear(5, 8), nn.Softplus(), nn.Linear(8, 2))


def batches():
    return [{"x": torch.randn(8, 5), "y": torch.randint(2, (8,))} for _ in range(2)]


def shard(batch, rank, world):
    return {name: part[rank::world] for name, part in batch.items()}


def step(model, batch, device):
    return F.cross_entropy(model(batch["x"].to(device)), batch["y"].to(device))
