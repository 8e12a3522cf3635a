"""No wrapper: the optimiser reduces the gradients in its step."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")


class AveragingSGD(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in group["params"]:
                shared = weight.grad.clone()
                dist.all_reduce(shared, dist.ReduceOp.AVG)
                weight -= group["lr"] * shared


torch.manual_seed(0)
data = TensorDataset(torch.randn(48, 6), torch.randint(0, 3, (48,)))
model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3)).cuda()
optimizer = AveragingSGD(model.parameters(), {"lr": 0.1})
for x, y in DataLoader(data, 4, sampler=DistributedSampler(data)):
    nn.functional.cross_entropy(model(x.cuda()), y.cuda()).backward()
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
