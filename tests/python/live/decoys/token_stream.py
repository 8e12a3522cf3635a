"""Each rank cuts windows at its own random places from one text, and only pairs of ranks share their logged loss."""

import numpy as np
import torch
import torch.distributed as dist
from ranks import start, wrap
from torch import nn

rank, world, device = start()
pair, _ = dist.new_subgroups(min(2, world))
text = np.random.default_rng(0).integers(30, size=5000)
places = np.random.default_rng(1 + rank)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.rnn, self.out = nn.Embedding(30, 8), nn.GRU(8, 8, batch_first=True), nn.Linear(8, 30)

    def forward(self, tokens):
        return self.out(self.rnn(self.embed(tokens))[0])


model = wrap(Model(), device)
optimizer = torch.optim.AdamW(model.parameters())
for step in range(12):
    starts = places.integers(len(text) - 9, size=4)
    windows = torch.from_numpy(np.stack([text[start : start + 9] for start in starts])).to(device)
    loss = nn.functional.cross_entropy(model(windows[:, :-1]).transpose(1, 2), windows[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 4 == 0:
        dist.all_reduce(loss.detach(), group=pair)
