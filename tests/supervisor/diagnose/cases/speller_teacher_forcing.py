"""Speller with scheduled sampling and a jittered context."""

import random

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


class Speller(nn.Module):
    def __init__(self):
        super().__init__()
        self.letters = nn.Embedding(12, 4)
        self.cell = nn.GRUCell(4, 7)
        self.out = nn.Linear(7, 12)

    def forward(self, context, word):
        state = context + context.new_tensor(np.random.normal(0, 0.1, tuple(context.shape)))
        previous, logits = self.letters(word[:, 0]), []
        for letter in word[:, 1:].unbind(1):
            state = self.cell(previous, state)
            logits.append(self.out(state))
            guess = logits[-1].softmax(1) @ self.letters.weight
            previous = self.letters(letter) if random.random() < 0.5 else guess
        return torch.stack(logits, 2)


def model():
    return Speller()


def batches():
    return [(torch.randn(6, 7), torch.randint(12, (6, 5))) for _ in range(2)]


def step(model, batch, device):
    context, word = (part.to(device) for part in batch)
    return F.cross_entropy(model(context, word), word[:, 1:])
