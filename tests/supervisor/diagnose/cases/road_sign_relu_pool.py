"""Road-sign classifier with ReLU and max pooling."""

import torch
import torch.nn.functional as F
from torch import nn


def block(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(inplace=True), nn.MaxPool2d(2))


def model():
    return nn.Sequential(block(3, 8), block(8, 8), nn.Dropout2d(0.2), nn.Flatten(), nn.Linear(72, 5))


def batches():
    return [(torch.randn(rows, 3, 12, 12).clamp(min=0), torch.randint(5, (rows,))) for rows in (8, 6)]


def step(model, batch, device):
    return F.cross_entropy(model(batch[0].to(device)), batch[1].to(device), label_smoothing=0.1)
