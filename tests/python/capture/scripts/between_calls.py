"""Three faulty models, each of which shows only through what the script does between their calls."""

import types

import torch
from torch import nn

config = types.SimpleNamespace(centre=False)


class Switched(nn.Linear):
    def forward(self, rows):
        out = super().forward(rows)
        return out - out.mean(0) if config.centre else out


class Penalised(nn.Linear):
    penalty = 0.0

    def forward(self, rows):
        out = super().forward(rows)
        self.penalty = out.square().mean()
        return out


class TwoWays(nn.Linear):
    def forward(self, rows, way):
        return super().forward(rows) if way == "encode" else super().forward(rows).softmax(0)


switched, penalised, two_ways = (nn.DataParallel(cls(4, 4).cuda()) for cls in (Switched, Penalised, TwoWays))
for step in range(4):
    config.centre = step > 0
    rows = penalised(switched(torch.randn(8, 4).cuda()))
    for _ in range(5):
        rows = two_ways(rows, "encode")
    (two_ways(rows, "classify").square().mean() + penalised.module.penalty).backward()
