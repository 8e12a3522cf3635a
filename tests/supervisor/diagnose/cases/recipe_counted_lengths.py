"""Cuisine classifier that finds each recipe's length from its padding."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence


class Cuisine(nn.Module):
    def __init__(self):
        super().__init__()
        self.items = nn.Embedding(30, 5, padding_idx=0)
        self.gru = nn.GRU(5, 7, batch_first=True)
        self.out = nn.Linear(7, 4)

    def forward(self, ids):
        sizes = ids.ne(0).sum(1)
        packed = pack_padded_sequence(self.items(ids), sizes, batch_first=True, enforce_sorted=False)
        return self.out(self.gru(packed)[1][0])


def model():
    return Cuisine()


def batches():
    for _ in range(2):
        recipes = [torch.randint(1, 30, (size,)) for size in (4, 7, 2, 5, 3, 6)]
        yield pad_sequence(recipes, batch_first=True), torch.randint(4, (6,))


def step(model, batch, device):
    return F.cross_entropy(model(batch[0].to(device)), batch[1].to(device))
