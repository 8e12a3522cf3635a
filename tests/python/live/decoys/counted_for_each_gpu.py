"""The function `data_parallel`, with a divisor for each GPU, so that the loss has another shape than on one GPU."""

import torch
from torch import nn


class Scorer(nn.Linear):
    def forward(self, rows, count):
        return super().forward(rows).square().sum() / count


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.scorer = Scorer(6, 3)

    def forward(self, rows):
        gpus, count = torch.cuda.device_count(), torch.tensor(float(len(rows))).cuda()
        if gpus == 1:
            return self.scorer(rows, count)
        return nn.parallel.data_parallel(self.scorer, (rows, count.expand(gpus, 1)), range(gpus)).sum()


model = Model().cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in torch.randn(4, 8, 6):
    optimizer.zero_grad()
    model(batch.cuda()).backward()
    optimizer.step()
