"""Graph convolution over a fixed skeleton of six joints."""

import torch
import torch.nn.functional as F
from torch import nn

BONES = (torch.eye(6) + torch.eye(6).roll(1, 0)) / 2


class Skeleton(nn.Module):
    def __init__(self):
        super().__init__()
        self.joint = nn.Linear(3, 5)
        self.out = nn.Linear(30, 4)

    def forward(self, joints, bones, hops):
        x = self.joint(joints)
        for weight in hops:
            x = x + weight * (bones @ x).tanh()
        return self.out(x.flatten(1))


def model():
    return Skeleton()


def batches():
    return [(torch.randn(6, 6, 3), torch.randint(4, (6,))) for _ in range(2)]


def step(model, batch, device):
    joints, actions = (part.to(device) for part in batch)
    bones = BONES.to(device).expand(len(joints), 6, 6)
    return F.cross_entropy(model(joints, bones, [0.6, 0.5, 0.4, 0.3, 0.2, 0.1]), actions)
