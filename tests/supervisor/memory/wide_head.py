"""The LSTM with a 300,000-way head as it was reported: unpacked, on 800 frames. ROWS sets the batch's size."""

import os

import torch
from torch import nn


class Speaker(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(80, 512, 3, batch_first=True)
        self.head = nn.Sequential(nn.Linear(512, 256), nn.Dropout(0.5), nn.Linear(256, 300_000))

    def forward(self, frames):
        return self.head(self.lstm(frames)[0][:, -1])


def model():
    return Speaker()


def batches():
    rows = int(os.environ["ROWS"])
    yield torch.randn(rows, 800, 80), torch.randint(300_000, (rows,))


def step(model, batch, device):
    frames, speakers = (part.to(device) for part in batch)
    return nn.functional.cross_entropy(model(frames), speakers)
