"""LSTM that assigns proteins to families, trained with gradient accumulation."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

strategies = ["ddp"]


class FamilyClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 8)
        self.rnn = nn.LSTM(8, 12, batch_first=True)
        self.classify = nn.Linear(12, 5)

    def forward(self, residues, lengths):
        packed = pack_padded_sequence(self.embed(residues), lengths.cpu(), batch_first=True, enforce_sorted=False)
        _, (hidden, _) = self.rnn(packed)
        return self.classify(hidden[-1])


def model():
    return FamilyClassifier()


def batches():
    for _ in range(2):
        yield torch.randint(20, (8, 12)), torch.randint(4, 13, (8,)), torch.randint(5, (8,))


def step(model, batch, device):
    rows = len(batch[0])

    def accumulate(residues, lengths, families):
        loss = F.cross_entropy(model(residues, lengths), families, reduction="sum") / rows
        loss.backward()
        return loss.detach()

    first, *others = zip(*(tensor.to(device).chunk(2) for tensor in batch), strict=False)
    total = accumulate(*first)
    with model.no_sync():
        for part in others:
            total += accumulate(*part)
    return total
