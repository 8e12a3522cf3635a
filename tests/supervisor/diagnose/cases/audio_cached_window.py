"""Audio tagger that builds its window on first use."""

import torch
import torch.nn.functional as F
from torch import nn


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Linear(9, 3)
        self.window = None

    def forward(self, audio):
        if self.window is None or self.window.device != audio.device:
            self.window = torch.hann_window(16, dtype=audio.dtype, device=audio.device)
        return self.out(torch.fft.rfft(audio * self.window).abs())


def model():
    return Tagger()


def batches():
    return [(torch.randn(6, 16), torch.randint(3, (6,))) for _ in range(2)]


def step(model, batch, device):
    return F.cross_entropy(model(batch[0].to(device)), batch[1].to(device))
