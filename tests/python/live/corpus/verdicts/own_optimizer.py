"""A regression with an optimiser of its own."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(rank)
torch.manual_seed(0)


class Plain(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            p.sub_(0.05 * p.grad)


data = TensorDataset(torch.randn(64, 6), torch.randn(64, 1))
model = DDP(nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 1)).cuda())
optimizer = Plain(model.parameters(), {})
for x, y in DataLoader(data, 8 // world, sampler=DistributedSampler(data, shuffle=False)):
    optimizer.zero_grad()
    loss = (model(x.cuda()) - y.cuda()).square().mean() / world
    loss.backward()
    optimizer.step()
if rank == 0:
    print("norm of the last gradient", model.module[0].weight.grad.norm().item())
