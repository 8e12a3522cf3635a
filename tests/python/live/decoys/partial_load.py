"""strict=False loads a backbone under a new head, and a wrapper's prefix is stripped only after a first try fails."""

import torch
from torch import nn

torch.manual_seed(0)
data = torch.randn(4, 8, 6).cuda()


def train(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in data:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()


first = nn.DataParallel(nn.Sequential(nn.Linear(6, 8), nn.Tanh()).cuda())
train(first)
torch.save(first.state_dict(), "first.pt")
state = torch.load("first.pt")
second = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2))
if second.load_state_dict(state, strict=False).unexpected_keys:
    second.load_state_dict({key.removeprefix("module."): value for key, value in state.items()}, strict=False)
train(nn.DataParallel(second.cuda()))
