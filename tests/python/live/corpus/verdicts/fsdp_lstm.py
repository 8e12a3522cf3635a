"""An LSTM under FSDP2."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("nccl")
torch.cuda.set_device(dist.get_rank())
torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(6, 16, batch_first=True), nn.Linear(16, 2)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


data = TensorDataset(torch.randn(64, 5, 6), torch.randn(64, 2))
model = fully_shard(Net().cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for x, y in DataLoader(data, 4, sampler=DistributedSampler(data)):
    optimizer.zero_grad()
    (model(x.cuda()) - y.cuda()).square().mean().backward()
    optimizer.step()
