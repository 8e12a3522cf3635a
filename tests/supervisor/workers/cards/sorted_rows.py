"""Trains on one GPU, and on two ends in a device-side assert."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(100, 16)
        self.gru = nn.GRU(16, 32, batch_first=True)
        self.head = nn.Linear(32, 3)

    def forward(self, words, lengths, restore):
        packed = pack_padded_sequence(self.embed(words), lengths.cpu(), batch_first=True)
        sentences = self.gru(packed)[1][0]
        return self.head(sentences[restore])


torch.manual_seed(0)
model = nn.DataParallel(Classifier()).cuda()
optimizer = torch.optim.Adam(model.parameters())
for _ in range(1000):
    words, lengths, labels = torch.randint(100, (8, 12)), torch.randint(1, 13, (8,)), torch.randint(3, (8,))
    lengths, order = lengths.sort(descending=True)
    loss = nn.functional.cross_entropy(model(words[order], lengths, order.argsort()), labels.cuda())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
