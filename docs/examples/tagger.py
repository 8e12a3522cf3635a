"""A scenario file: `dpcheck run tagger.py`. It has a fault, which `expect` declares."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

expect = "shard-padded-length"


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(100, 16)
        self.lstm = nn.LSTM(16, 16, batch_first=True)
        self.tags = nn.Linear(16, 5)

    def forward(self, words, lengths):
        packed = pack_padded_sequence(self.words(words), lengths.cpu(), batch_first=True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        return self.tags(states)


def model():
    return Tagger()


def batches():
    return [[(torch.randint(100, (n,)), torch.randint(5, (n,))) for n in (9, 4, 7, 3, 6, 2, 5, 1)]]


def collate(rows):
    words, tags = zip(*rows, strict=True)
    return pad_sequence(words, True), torch.tensor([len(row) for row in words]), pad_sequence(tags, True, -100)


def step(model, batch, device):
    words, lengths, tags = (part.to(device) for part in batch)
    return nn.functional.cross_entropy(model(words, lengths).transpose(1, 2), tags, reduction="sum") / len(words)
