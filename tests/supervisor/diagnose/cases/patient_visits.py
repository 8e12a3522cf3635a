"""Readmission risk from a flat table of visits and a count for each patient."""

import torch
import torch.nn.functional as F
from torch import nn


class Readmission(nn.Module):
    def __init__(self):
        super().__init__()
        self.visit = nn.Linear(5, 6)
        self.out = nn.Linear(9, 1)

    def forward(self, profiles, visits, counts):
        owners = torch.repeat_interleave(counts)
        history = profiles.new_zeros(len(profiles), 6).index_add(0, owners, self.visit(visits).tanh())
        return self.out(torch.cat([profiles, history], 1))


def model():
    return Readmission()


def batches():
    for counts in ([1, 2, 1, 4, 3, 3], [4, 4, 2, 1, 2, 3]):
        yield torch.randn(6, 3), torch.randn(sum(counts), 5), torch.tensor(counts), torch.rand(6, 1)


def step(model, batch, device):
    profiles, visits, counts, risk = (part.to(device) for part in batch)
    return F.binary_cross_entropy_with_logits(model(profiles, visits, counts), risk)
