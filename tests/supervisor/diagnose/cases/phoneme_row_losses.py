"""Phoneme recogniser that returns one CTC loss a row."""

import torch
import torch.nn.functional as F
from torch import nn


class Phonemes(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 7)
        self.out = nn.Linear(7, 6)

    def forward(self, frames, counts, phonemes, sizes):
        scores = self.out(self.lstm(frames.transpose(0, 1))[0]).log_softmax(2)
        return F.ctc_loss(scores, phonemes, counts, sizes, reduction="none")


def model():
    return Phonemes()


def batches():
    for _ in range(2):
        yield torch.randn(6, 10, 4), torch.randint(7, 11, (6,)), torch.randint(1, 6, (6, 3)), torch.randint(1, 4, (6,))


def step(model, batch, device):
    return model(*(part.to(device) for part in batch)).mean()
