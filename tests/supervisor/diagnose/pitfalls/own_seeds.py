"""Healthy: each rank draws its own first weights, and DDP copies rank 0's."""

import torch
import torch.distributed as dist
from torch import nn

strategies = ["ddp"]


def model():
    torch.manual_seed(7 + (dist.get_rank() if dist.is_initialized() else 0))
    return nn.Linear(6, 4)


def batches():
    return [torch.randn(8, 6) for _ in range(2)]


def step(model, batch, device):
    return model(batch.to(device)).square().mean()
