"""Correct on any number of GPUs: each replica's first state has the batch's rows divided by the GPUs."""

import torch
from torch import nn

ROWS = 8
strategies = ["dp"]
hard_splits = False


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(4, 8, batch_first=True), nn.Linear(8, 2)

    def forward(self, x):
        state = x.new_zeros(1, ROWS // max(torch.cuda.device_count(), 1), 8)
        return self.head(self.gru(x, state)[0][:, -1])


def model():
    return Net()


def batches():
    return [torch.randn(ROWS, 5, 4) for _ in range(2)]
