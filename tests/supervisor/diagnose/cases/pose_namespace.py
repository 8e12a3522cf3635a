"""Pose estimator with a head for joints and one for their visibility."""

from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch import nn


class Pose(nn.Module):
    def __init__(self):
        super().__init__()
        self.joints = nn.Linear(7, 4)
        self.visible = nn.Linear(7, 2)

    def forward(self, x):
        return SimpleNamespace(joints=self.joints(x), visible=self.visible(x))


def model():
    return Pose()


def batches():
    return [(torch.randn(6, 7), torch.randn(6, 4), torch.rand(6, 2)) for _ in range(2)]


def step(model, batch, device):
    x, joints, visible = (part.to(device) for part in batch)
    pose = model(x)
    return F.mse_loss(pose.joints, joints) + F.binary_cross_entropy_with_logits(pose.visible, visible)
