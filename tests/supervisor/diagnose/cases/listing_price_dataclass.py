"""Price model whose features arrive in a dataclass."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn


@dataclass
class Listings:
    numbers: torch.Tensor
    brand: torch.Tensor


class Price(nn.Module):
    def __init__(self):
        super().__init__()
        self.brands = nn.Embedding(9, 3)
        self.out = nn.Linear(7, 1)

    def forward(self, listings):
        brand = self.brands(listings.brand)
        return self.out(torch.cat([listings.numbers, brand], 1).tanh())


def model():
    return Price()


def batches():
    return [(torch.randn(6, 4), torch.randint(9, (6,)), torch.randn(6, 1)) for _ in range(2)]


def step(model, batch, device):
    listings = Listings(batch[0].to(device), batch[1].to(device))
    return F.mse_loss(model(listings), batch[2].to(device))
