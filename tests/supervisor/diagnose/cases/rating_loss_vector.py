"""Matrix factorisation that returns its own loss."""

import torch
import torch.nn.functional as F
from torch import nn


class Ratings(nn.Module):
    def __init__(self):
        super().__init__()
        self.users = nn.Embedding(9, 4)
        self.films = nn.Embedding(11, 4)

    def forward(self, users, films, stars):
        return F.mse_loss((self.users(users) * self.films(films)).sum(1), stars)


def model():
    return Ratings()


def batches():
    return [(torch.randint(9, (6,)), torch.randint(11, (6,)), 5 * torch.rand(6)) for _ in range(2)]


def step(model, batch, device):
    loss = model(*(part.to(device) for part in batch))
    loss.backward()
    return loss.detach()
