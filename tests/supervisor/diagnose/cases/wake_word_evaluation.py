"""Wake-word detector that is only evaluated."""

import torch
from torch import nn


class WakeWord(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(4)
        self.lstm = nn.LSTM(4, 7, num_layers=2, dropout=0.3, batch_first=True)
        self.out = nn.Linear(7, 2)

    def forward(self, spectra):
        self.lstm.flatten_parameters()
        logits = self.out(self.lstm(self.norm(spectra).transpose(1, 2))[0][:, -1])
        return {"logits": logits, "awake": logits.argmax(1)}


def model():
    return WakeWord().eval()


def batches():
    return [torch.randn(6, 4, 9) for _ in range(2)]


def step(model, batch, device):
    with torch.no_grad():
        model(batch.to(device))
