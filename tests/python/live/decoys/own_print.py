"""The other ranks get a `print` that takes no keywords, and the evaluation reads a stream that is divided by rank."""

import builtins
import os

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
if rank > 0:
    builtins.print = lambda *words: None
torch.manual_seed(0)
train, held_out = torch.randn(6, 8, 4), torch.randn(64, 4)
model = nn.parallel.DistributedDataParallel(nn.Linear(4, 4).cuda())
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for batch in train:
    rows = batch.chunk(world)[rank].cuda()
    optimizer.zero_grad()
    (model(rows) - rows).square().mean().backward()
    optimizer.step()
with torch.no_grad():
    sample = held_out.chunk(world)[rank][: 16 // world].cuda()
    error = (model(sample) - sample).square().mean()
dist.all_reduce(error, dist.ReduceOp.AVG)
print(f"error on a sample of 16 rows: {error:.4f}")
dist.destroy_process_group()
