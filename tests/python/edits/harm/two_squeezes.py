"""One `squeeze` is a fault, and the other is right. It prints its validation error."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(6, 16), nn.Linear(16, 1)

    def forward(self, x):
        return self.head(self.body(x).tanh()).squeeze()  # the true finding: a shard of one row loses its axis

    def error(self, x, y):
        """Of one series: x is [1, rows, 6], and y is [1, rows]."""
        return (self(x[0]).unsqueeze(1) - y.squeeze().unsqueeze(1)).abs().mean()


torch.manual_seed(0)
x = torch.randn(35, 6)
y = x.sum(1)
net = Net().cuda()
model = nn.DataParallel(net)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for _ in range(4):
    for rows, targets in DataLoader(TensorDataset(x, y), 8):
        optimizer.zero_grad()
        (model(rows.cuda()) - targets.cuda()).square().mean().backward()
        optimizer.step()
with torch.no_grad():
    print(f"validation error {net.error(x[None].cuda(), y[None].cuda()).item():.4f}")
