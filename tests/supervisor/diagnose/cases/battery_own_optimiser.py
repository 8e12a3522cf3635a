"""Battery-life regressor whose step owns the optimiser."""

import torch
import torch.nn.functional as F
from torch import nn


def model():
    return nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 1))


def batches():
    return [(torch.randn(6, 5), torch.randn(6, 1)) for _ in range(3)]


def step(model, batch, device, kept):
    if not kept:
        kept["optimiser"] = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    kept["optimiser"].zero_grad()
    loss = F.mse_loss(model(batch[0].to(device)), batch[1].to(device))
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    kept["optimiser"].step()
    return loss.detach()
