"""Only replica 1 gets an index beyond its shard."""

import torch
from torch import nn

strategies = ["dp"]


class Net(nn.Linear):
    def forward(self, rows, places):
        return super().forward(rows)[places]


def model():
    return Net(3, 2)


def batches():
    return [(torch.randn(8, 3), torch.tensor([1, 0, 3, 2, 5, 4, 7, 6]))]
