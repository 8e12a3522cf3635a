"""Sentence classifier with convolutions of three widths."""

import torch
import torch.nn.functional as F
from torch import nn


class TextCNN(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(40, 5)
        self.convs = [nn.Conv1d(5, 3, width) for width in (2, 3, 4)]
        self.out = nn.Linear(9, 2)

    def forward(self, ids):
        x = self.words(ids).transpose(1, 2)
        pooled = [conv(x).tanh().mean(2) for conv in self.convs]
        return self.out(torch.cat(pooled, 1))


def model():
    return TextCNN()


def batches():
    return [(torch.randint(40, (6, 8)), torch.randint(2, (6,))) for _ in range(2)]


def step(model, batch, device):
    return F.cross_entropy(model(batch[0].to(device)), batch[1].to(device))
