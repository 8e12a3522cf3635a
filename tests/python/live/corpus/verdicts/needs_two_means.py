"""A tagger whose recipe is for two GPUs."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(rank)
assert world == 2, "this recipe is for two GPUs"
torch.manual_seed(0)
words, tags = torch.randint(50, (8, 8, 12)), torch.randint(5, (8, 8, 12))
tags[:, 4:, 2:] = -100
model = DDP(nn.Sequential(nn.Embedding(50, 16), nn.Linear(16, 5)).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for all_x, all_y in zip(words, tags, strict=True):
    x, y = all_x.chunk(world)[rank].cuda(), all_y.chunk(world)[rank].cuda()
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x).flatten(0, 1), y.flatten()).backward()
    optimizer.step()
if rank == 0:
    print("norm of the last gradient", model.module[1].weight.grad.norm().item())
