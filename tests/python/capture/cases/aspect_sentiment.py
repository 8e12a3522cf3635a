"""BiLSTM that rates the sentiment towards one aspect phrase of a review."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class AspectSentiment(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 8)
        self.rnn = nn.LSTM(8, 6, batch_first=True, bidirectional=True)
        self.classify = nn.Linear(12, 3)

    def forward(self, tokens, lengths, spans):
        packed = pack_padded_sequence(self.embed(tokens), lengths.cpu(), batch_first=True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.rnn(packed)[0], batch_first=True, total_length=tokens.size(1))
        aspects = [review[start:end].mean(0) for review, (start, end) in zip(states, spans, strict=False)]
        return self.classify(torch.stack(aspects))


def model():
    return AspectSentiment()


def batches():
    for starts in ([0, 3, 1, 2, 4, 0, 3, 1], [2, 2, 0, 4, 1, 3, 4, 0]):
        spans = [(start, start + 2) for start in starts]
        yield torch.randint(1, 50, (8, 9)), torch.randint(6, 10, (8,)), spans, torch.randint(3, (8,))


def step(model, batch, device):
    tokens, lengths, spans, ratings = batch
    logits = model(tokens.to(device), lengths.to(device), spans)
    return F.cross_entropy(logits, ratings.to(device))
