"""The final state is joined on its layer axis. The wrapper returns, and the loss raises."""

import torch
import torch.nn.functional as F
from torch import nn


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(4, 6, batch_first=True)

    def forward(self, frames):
        _, state = self.rnn(frames)
        return state


torch.manual_seed(0)
model = nn.DataParallel(Encoder().cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    state = model(torch.randn(8, 5, 4).cuda())
    F.cross_entropy(state[-1], torch.randint(6, (8,)).cuda()).backward()
    optimizer.step()
