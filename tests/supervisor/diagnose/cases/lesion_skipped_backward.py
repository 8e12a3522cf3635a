"""Lesion grader that skips batches with no annotation."""

import torch
import torch.nn.functional as F
from torch import nn


def model():
    return nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3))


def batches():
    for grades in ([0, 2, 1, -100, -100, -100], [1, 0, -100, 2, 2, 0]):
        yield torch.randn(6, 5), torch.tensor(grades)


def step(model, batch, device):
    scans, grades = (part.to(device) for part in batch)
    if (grades < 0).all():
        return None
    loss = F.cross_entropy(model(scans), grades, reduction="none").mean()
    loss.backward()
    return loss.detach()
