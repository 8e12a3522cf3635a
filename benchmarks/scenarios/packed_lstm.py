"""A healthy packed LSTM. WIDTH, ROWS and LENGTH set its size."""

import os
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

WIDTH, ROWS, LENGTH = (int(os.environ[name]) for name in ("WIDTH", "ROWS", "LENGTH"))
CLASSES = 5


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, frames: Tensor, lengths: Tensor) -> Tensor:
        _, (last, _) = self.lstm(pack_padded_sequence(frames, lengths.cpu(), batch_first=True, enforce_sorted=False))
        scores: Tensor = self.head(last[0])
        return scores


def model() -> nn.Module:
    return Classifier()


def batches() -> Iterator[tuple[Tensor, ...]]:
    for _ in range(2):
        # Evenly spaced, so that the number of frames is in proportion to ROWS and to LENGTH.
        lengths = torch.linspace(LENGTH / 2, LENGTH, ROWS).round().long()[torch.randperm(ROWS)]
        yield torch.randn(ROWS, LENGTH, WIDTH), lengths, torch.randint(CLASSES, (ROWS,))


def step(model: nn.Module, batch: tuple[Tensor, ...], device: torch.device) -> Tensor:
    frames, lengths, classes = (part.to(device) for part in batch)
    return nn.functional.cross_entropy(model(frames, lengths), classes)
