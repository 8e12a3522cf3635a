"""An encoder and a decoder, with state carried between steps. With --faulty, the decoder centres over the batch."""

import sys

import torch
import torch.nn.functional as F
from torch import nn


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(4, 6, batch_first=True)

    def forward(self, frames, state):
        return self.rnn(frames, state.unsqueeze(0))[1].squeeze(0)


class Decoder(nn.Module):
    def __init__(self, centre):
        super().__init__()
        self.cell, self.out, self.centre = nn.GRUCell(4, 6), nn.Linear(6, 4), centre

    def forward(self, frame, state):
        state = self.cell(frame, state)
        return self.out(state - state.mean(0) if self.centre else state), state


torch.manual_seed(0)
encoder, decoder = nn.DataParallel(Encoder().cuda()), nn.DataParallel(Decoder("--faulty" in sys.argv).cuda())
optimizer = torch.optim.SGD([*encoder.parameters(), *decoder.parameters()], lr=0.1)
state = torch.zeros(8, 6).cuda()
for step in range(4):
    source, target = torch.randn(8, 5, 4).cuda(), torch.randn(3, 8, 4).cuda()
    state, loss = encoder(source, state.detach()), 0
    for time in range(2):
        predicted, state = decoder(target[time], state)
        loss = loss + F.mse_loss(predicted, target[time + 1])
    loss.backward()
    if step % 2 == 1:
        optimizer.step()
        optimizer.zero_grad()
