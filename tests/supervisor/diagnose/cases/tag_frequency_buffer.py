"""Tag embedding that counts how often it has seen each tag."""

import torch
import torch.nn.functional as F
from torch import nn


class Tags(nn.Module):
    def __init__(self):
        super().__init__()
        self.tags = nn.Embedding(7, 5)
        self.out = nn.Linear(5, 3)
        self.register_buffer("seen", torch.zeros(7))

    def forward(self, tags):
        self.seen.add_(F.one_hot(tags, 7).sum((0, 1)))
        return self.out(self.tags(tags).mean(1))


def model():
    return Tags()


def batches():
    return [(torch.randint(7, (6, 4)), torch.randint(3, (6,))) for _ in range(2)]


def step(model, batch, device):
    return F.cross_entropy(model(batch[0].to(device)), batch[1].to(device))
