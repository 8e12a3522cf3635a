"""A buffer is replaced in each step, and the loop keeps every value. Written in place, they would all be the last."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(6, 1)
        self.register_buffer("gain", torch.ones(1))

    def forward(self, x):
        self.gain = self.gain * 0.9  # here
        return self.body(x) * self.gain


torch.manual_seed(0)
net = Net().cuda()
model = nn.DataParallel(net)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
history = []
for x in torch.randn(6, 8, 6):
    optimizer.zero_grad()
    (model(x.cuda()) - 1).square().mean().backward()
    optimizer.step()
    history.append(net.gain)
torch.save(torch.cat(history).cpu(), "gains.pt")
