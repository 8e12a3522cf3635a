"""Point-cloud classifier with a wrapper that splits lists."""

import torch
import torch.nn.functional as F
from torch import nn

strategies = ["dp"]


class Clouds(nn.Module):
    def __init__(self):
        super().__init__()
        self.point = nn.Linear(3, 7)
        self.out = nn.Linear(7, 4)

    def forward(self, clouds):
        return self.out(torch.stack([self.point(cloud).tanh().mean(0) for cloud in clouds]))


class ListParallel(nn.DataParallel):
    def scatter(self, inputs, kwargs, device_ids):
        (clouds,) = inputs
        size = -(-len(clouds) // len(device_ids))
        runs = [clouds[start : start + size] for start in range(0, len(clouds), size)]
        shards = [([cloud.cuda(gpu) for cloud in run],) for run, gpu in zip(runs, device_ids, strict=False)]
        return shards, [{} for _ in shards]


def model():
    return Clouds()


def wrap(model, strategy, devices):
    return ListParallel(model, devices)


def batches():
    return [([torch.randn(size, 3) for size in (4, 9, 5, 7, 3, 8)], torch.randint(4, (6,))) for _ in range(2)]


def step(model, batch, device):
    return F.cross_entropy(model(batch[0]), batch[1].to(device))
