"""A regression that runs with or without torchrun."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

parallel = dist.is_torchelastic_launched()
if parallel:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
torch.manual_seed(0)
data = TensorDataset(torch.randn(640, 6), torch.randn(640, 2))
model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2)).cuda()
if parallel:
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
loader = DataLoader(data, batch_size=8, sampler=DistributedSampler(data, shuffle=False) if parallel else None)
for _ in range(2):
    for x, y in loader:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x.cuda()), y.cuda(), reduction="sum").backward()
        optimizer.step()
