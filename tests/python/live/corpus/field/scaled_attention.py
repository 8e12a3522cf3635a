"""One layer of scaled dot-product attention."""

import math

import torch
from torch import nn


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project, self.head = nn.Linear(6, 18, bias=False), nn.Linear(6, 3)

    def forward(self, frames):
        query, key, value = self.project(frames).chunk(3, -1)
        return self.head(((query @ key.mT / math.sqrt(6)).softmax(-1) @ value).mean(1))


torch.manual_seed(0)
model = nn.DataParallel(Attention().cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _step in range(6):
    frames, labels = torch.randn(8, 5, 6).cuda(), torch.randint(3, (8,)).cuda()
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(frames), labels).backward()
    optimizer.step()
