"""Splice-site classifier that averages over the valid bases."""

import torch
import torch.nn.functional as F
from torch import nn


class Splice(nn.Module):
    def __init__(self):
        super().__init__()
        self.bases = nn.Embedding(4, 6)
        self.out = nn.Linear(6, 3)

    def forward(self, reads, sizes):
        valid = torch.arange(sizes.max().item(), device=reads.device) < sizes.unsqueeze(1)
        total = (self.bases(reads) * valid.unsqueeze(2)).sum(1)
        return self.out(total / sizes.unsqueeze(1))


def model():
    return Splice()


def batches():
    for sizes in ([9, 4, 6, 3, 5, 9, 2, 7], [3, 9, 5, 5, 9, 2, 6, 4]):
        yield torch.randint(4, (8, 9)), torch.tensor(sizes), torch.randint(3, (8,))


def step(model, batch, device):
    reads, sizes, sites = (part.to(device) for part in batch)
    return F.cross_entropy(model(reads, sizes), sites)
