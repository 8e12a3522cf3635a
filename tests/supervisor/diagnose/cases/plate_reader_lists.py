"""Number-plate reader that returns its greedy decoding beside the logits."""

import torch
import torch.nn.functional as F
from torch import nn


class Plates(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(4, 10, 3, padding=1)

    def forward(self, columns):
        logits = self.conv(columns)
        decoded = logits.argmax(1).tolist()
        return logits, decoded


def model():
    return Plates()


def batches():
    return [(torch.randn(6, 4, 7), torch.randint(10, (6, 7))) for _ in range(2)]


def step(model, batch, device):
    logits, _ = model(batch[0].to(device))
    return F.cross_entropy(logits, batch[1].to(device))
