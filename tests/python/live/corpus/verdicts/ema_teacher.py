"""A student learns from a moving average of itself."""

import copy

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(rank)
data = TensorDataset(*torch.randn(2, 64, 6, generator=torch.Generator().manual_seed(0)))
torch.manual_seed(rank)
student = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 6)).cuda()
teacher = copy.deepcopy(student).requires_grad_(False)
model = DDP(student)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for x, y in DataLoader(data, 8 // world, sampler=DistributedSampler(data, shuffle=False)):
    out = model(x.cuda())
    with torch.no_grad():
        target = teacher(x.cuda())
    optimizer.zero_grad()
    ((out - y.cuda()).square().mean() + (out - target).square().mean()).backward()
    optimizer.step()
    with torch.no_grad():
        for mean, own in zip(teacher.parameters(), student.parameters(), strict=True):
            mean.lerp_(own, 0.001)
print(f"rank {rank}: teacher {teacher[0].weight.sum().item():.5f}, student {student[0].weight.sum().item():.5f}")
