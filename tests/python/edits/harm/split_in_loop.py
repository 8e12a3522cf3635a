"""The ranks draw the same noise. Each round also draws its held-out rows, on which they must agree."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, Subset, TensorDataset

dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(rank)
rows = TensorDataset(torch.randn(20_000, 6, generator=torch.Generator().manual_seed(7)))
torch.manual_seed(0)
model = DistributedDataParallel(nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 6)).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for turn in range(2):
    order = torch.rand(len(rows)).argsort().tolist()
    train, held_out = Subset(rows, order[:16_000]), order[16_000:]
    sampler = DistributedSampler(train)
    sampler.set_epoch(turn)
    for (x,) in DataLoader(train, 64, sampler=sampler):
        noise = torch.randn_like(x.cuda())  # here
        optimizer.zero_grad()
        (model(x.cuda() + noise) - noise).square().mean().backward()
        optimizer.step()
    trained = [None] * world
    dist.all_gather_object(trained, [train.indices[i] for i in sampler])
    if rank == 0:
        seen = {row for share in trained for row in share}
        print(f"{len(seen & set(held_out))} of {len(held_out)} held-out rows were trained on")
dist.destroy_process_group()
