"""unwrapped.py forward|losses: right on its one GPU, but that method averages over the width of the longest row."""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class Topics(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.out = nn.GRU(4, 8, batch_first=True), nn.Linear(8, 3)

    def scores(self, frames, lengths):
        packed = pack_padded_sequence(frames, lengths.cpu(), batch_first=True)
        states, _ = pad_packed_sequence(self.rnn(packed)[0], batch_first=True)
        return self.out(states.mean(1))

    def forward(self, frames, lengths):
        return self.scores(frames, lengths)

    def losses(self, frames, lengths, topics):
        return F.cross_entropy(self.scores(frames, lengths), topics, reduction="none")


torch.manual_seed(0)
model = Topics().cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    frames, topics = torch.randn(8, 9, 4).cuda(), torch.randint(3, (8,)).cuda()
    lengths = torch.tensor([9, 8, 8, 7, 5, 4, 3, 2])
    optimizer.zero_grad()
    if sys.argv[1] == "losses":
        model.losses(frames, lengths, topics).mean().backward()
    else:
        F.cross_entropy(model(frames, lengths), topics).backward()
    optimizer.step()
