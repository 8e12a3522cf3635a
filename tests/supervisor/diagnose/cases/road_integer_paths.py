"""Rates road networks from their counts of two-hop routes."""

import torch
import torch.nn.functional as F
from torch import nn


class Roads(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Linear(16, 1)

    def forward(self, links):
        routes = torch.bmm(links, links)
        return self.out(routes.flatten(1) * self.out.weight.new_tensor(0.25))


def model():
    return Roads()


def batches():
    return [(torch.randint(2, (6, 4, 4)), torch.randn(6, 1)) for _ in range(2)]


def step(model, batch, device):
    return F.mse_loss(model(batch[0].to(device)), batch[1].to(device))
