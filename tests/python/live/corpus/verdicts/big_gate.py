"""A large table, and a gated branch that is centred over all ranks."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(rank)
torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self, words):
        super().__init__()
        self.branch, self.body, self.head = nn.Linear(64, 64, bias=False), nn.Linear(64, 64), nn.Linear(64, 1)
        self.gate = nn.Parameter(torch.zeros(()))
        self.table = nn.Embedding(words, 64)

    def forward(self, ids):
        x = self.table(ids)
        h = self.branch(x).relu()
        mean = h.mean(0)
        dist.all_reduce(mean)
        return self.head(self.body(x).tanh() + self.gate * (h - mean / world)).squeeze(1)


data = TensorDataset(torch.randperm(1000)[:48], torch.randn(48) + 2)
model = DDP(Net(1_450_000).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for ids, y in DataLoader(data, 8 // world, sampler=DistributedSampler(data, shuffle=False)):
    optimizer.zero_grad()
    (model(ids.cuda()) - y.cuda()).square().mean().backward()
    optimizer.step()
if rank == 0:
    print("norm of the branch's gradient", model.module.branch.weight.grad.norm().item())
