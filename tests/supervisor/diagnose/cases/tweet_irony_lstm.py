"""Irony detector for tweets, which the step sorts by length."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence


class Irony(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(40, 6)
        self.lstm = nn.LSTM(6, 7, batch_first=True)
        self.out = nn.Linear(7, 2)

    def forward(self, ids, sizes, restore):
        _, (last, _) = self.lstm(pack_padded_sequence(self.words(ids), sizes.tolist(), batch_first=True))
        return self.out(last[0].index_select(0, restore))


def model():
    return Irony()


def batches():
    return [(torch.randint(40, (6, 9)), torch.tensor([3, 9, 2, 7, 5, 8]), torch.randint(2, (6,))) for _ in range(2)]


def step(model, batch, device):
    ids, sizes, ironic = (part.to(device) for part in batch)
    sizes, order = sizes.sort(descending=True)
    restore = order.argsort()
    return F.cross_entropy(model(ids[order], sizes, restore), ironic)
