"""Crop classifier with synchronised batch normalisation."""

import torch
import torch.nn.functional as F
from torch import nn

strategies = ["ddp"]


def model():
    return nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.SiLU(), nn.Flatten(), nn.Linear(36, 3))


def wrap(model, strategy, devices):
    return nn.parallel.DistributedDataParallel(nn.SyncBatchNorm.convert_sync_batchnorm(model), devices)


def batches():
    return [(torch.randn(8, 2, 5, 5), torch.randint(3, (8,))) for _ in range(2)]


def step(model, batch, device):
    return F.cross_entropy(model(batch[0].to(device)), batch[1].to(device))
