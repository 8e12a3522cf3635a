"""Recogniser of pen strokes whose loader packs them."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_sequence


class Strokes(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 7)
        self.out = nn.Linear(7, 5)

    def forward(self, strokes):
        return self.out(self.lstm(strokes)[1][0][-1])


def model():
    return Strokes()


def pack(examples):
    strokes, letters = zip(*examples, strict=True)
    return pack_sequence(strokes, enforce_sorted=False), torch.tensor(letters)


def batches():
    examples = [(torch.randn(2 + i * 5 % 7, 3), i % 5) for i in range(12)]
    return torch.utils.data.DataLoader(examples, batch_size=6, collate_fn=pack)


def step(model, batch, device):
    strokes, letters = batch
    return F.cross_entropy(model(strokes.to(device)), letters.to(device))
