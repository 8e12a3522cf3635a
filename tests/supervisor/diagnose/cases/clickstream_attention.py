"""Purchase intent from time-major self-attention over page views."""

import torch
import torch.nn.functional as F
from torch import nn


class Intent(nn.Module):
    def __init__(self):
        super().__init__()
        self.pages = nn.Embedding(30, 8)
        self.attend = nn.MultiheadAttention(8, 2)
        self.out = nn.Linear(8, 2)

    def forward(self, clicks, padding):
        x = self.pages(clicks)
        x, _ = self.attend(x, x, x, key_padding_mask=padding)
        return self.out(x[0])


def model():
    return Intent()


def batches():
    for _ in range(2):
        yield torch.randint(30, (6, 10)), torch.randint(3, 11, (6,)), torch.randint(2, (6,))


def step(model, batch, device):
    clicks, sizes, bought = (part.to(device) for part in batch)
    padding = torch.arange(10, device=device) >= sizes.unsqueeze(1)
    return F.cross_entropy(model(clicks.t(), padding), bought)
