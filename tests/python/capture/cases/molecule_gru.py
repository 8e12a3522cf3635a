"""GRU that predicts a molecule's solubility from its formula, trained with gradient accumulation."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

strategies = ["ddp"]


class SolubilityModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(24, 8)
        self.rnn = nn.GRU(8, 12, batch_first=True)
        self.predict = nn.Linear(12, 1)

    def forward(self, symbols, lengths):
        packed = pack_padded_sequence(self.embed(symbols), lengths.cpu(), batch_first=True, enforce_sorted=False)
        return self.predict(self.rnn(packed)[1][-1]).squeeze(-1)


def model():
    return SolubilityModel()


def batches():
    for rows in (12, 8):
        yield torch.randint(24, (rows, 11)), torch.randint(3, 12, (rows,)), torch.randn(rows)


def step(model, batch, device):
    rows = len(batch[0])

    def accumulate(symbols, lengths, solubility):
        loss = F.mse_loss(model(symbols, lengths), solubility, reduction="sum") / rows
        loss.backward()
        return loss.detach()

    *others, last = zip(*(tensor.to(device).chunk(2) for tensor in batch), strict=False)
    with model.no_sync():
        total = sum(accumulate(*part) for part in others)
    return total + accumulate(*last)
