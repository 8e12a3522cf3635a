"""Classifier that centres its features over all ranks."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

strategies = ["ddp"]


class Centred(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(5, 7)
        self.out = nn.Linear(7, 3)

    def forward(self, x):
        features = self.body(x).tanh()
        centre = features.mean(0) / dist.get_world_size()
        dist.all_reduce(centre)
        return self.out(features - centre)


def model():
    return Centred()


def batches():
    return [(torch.randn(8, 5), torch.randint(3, (8,))) for _ in range(2)]


def step(model, batch, device):
    return F.cross_entropy(model(batch[0].to(device)), batch[1].to(device))
