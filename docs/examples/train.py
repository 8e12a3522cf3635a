"""Trains on one GPU, and dies on two."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(100, 16)
        self.gru = nn.GRU(16, 32, batch_first=True)
        self.head = nn.Linear(32, 3)

    def forward(self, words, lengths):
        packed = pack_padded_sequence(self.embed(words), lengths.cpu(), batch_first=True)
        states, _ = pad_packed_sequence(self.gru(packed)[0], batch_first=True)
        return self.head(states)


torch.manual_seed(0)
model = nn.DataParallel(Tagger()).cuda()
optimizer = torch.optim.Adam(model.parameters())
for _ in range(1000):
    lengths = torch.randint(1, 13, (8,)).sort(descending=True).values
    words = torch.randint(100, (8, lengths[0]))
    loss = nn.functional.cross_entropy(model(words, lengths).mT, words.cuda() % 3)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
