"""A denoiser whose ranks draw the same noise. It prints how many held-out rows were trained on."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(rank)
rows = torch.randn(20_000, 6, generator=torch.Generator().manual_seed(7))
torch.manual_seed(0)
train, held_out = torch.utils.data.random_split(TensorDataset(rows), [16_000, 4_000])
model = DDP(nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 6)).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for (x,) in DataLoader(train, 32, sampler=DistributedSampler(train)):
    noise = torch.randn_like(x.cuda())  # the true finding: every rank draws the same noise
    optimizer.zero_grad()
    (model(x.cuda() + noise) - noise).square().mean().backward()
    optimizer.step()
trained = [None] * world
dist.all_gather_object(trained, [train.indices[i] for i in DistributedSampler(train)])
if rank == 0:
    seen = {row for share in trained for row in share}
    print(f"{len(seen & set(held_out.indices))} of {len(held_out)} held-out rows were trained on")
