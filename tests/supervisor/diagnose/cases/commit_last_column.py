"""Classifier of commit messages that reads the last unpacked column."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class Commits(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(40, 5)
        self.gru = nn.GRU(5, 7, batch_first=True)
        self.out = nn.Linear(14, 3)

    def forward(self, ids, sizes):
        states, _ = self.gru(pack_padded_sequence(self.words(ids), sizes.cpu(), True, False))
        states, _ = pad_packed_sequence(states, True)
        return self.out(torch.cat([states[:, 0], states[:, -1]], 1))


def model():
    return Commits()


def batches():
    for sizes in ([8, 3, 6, 4, 5, 2], [2, 4, 3, 8, 6, 7]):
        yield torch.randint(40, (6, 8)), torch.tensor(sizes), torch.randint(3, (6,))


def step(model, batch, device):
    ids, sizes, kinds = (part.to(device) for part in batch)
    return F.cross_entropy(model(ids, sizes), kinds)
