"""Classifier that gains a calibration layer once it is wrapped."""

import torch
import torch.nn.functional as F
from torch import nn

strategies = ["ddp"]


def model():
    return nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3))


def wrap(model, strategy, devices):
    wrapped = nn.parallel.DistributedDataParallel(model, device_ids=devices)
    model.append(nn.PReLU(3).to(model[0].weight.device))
    return wrapped


def batches():
    return [(torch.randn(8, 5), torch.randint(3, (8,))) for _ in range(2)]


def step(model, batch, device):
    return F.cross_entropy(model(batch[0].to(device)), batch[1].to(device))
