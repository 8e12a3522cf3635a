"""stages.py [FAULT]: a pipeline whose ranks each draw their own stage, for longer than dpcheck lets it run."""

import os
import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

FAULT = "".join(sys.argv[1:])
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()

torch.manual_seed(0)
layers = [layer for _ in range(4 // world) for layer in (nn.Linear(8, 8), nn.LayerNorm(8), nn.Tanh())]
model = nn.Sequential(*layers).to(device)
schedule = ScheduleGPipe(PipelineStage(model, rank, world, device), 2, loss_fn=F.mse_loss)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
rows = torch.Generator().manual_seed(1)
for _ in range(10_000):
    x, y = torch.randn(2, 4, 8, generator=rows).to(device)
    optimizer.zero_grad()
    schedule.step(*[x] * (rank == 0), target=y if rank == world - 1 else None)
    if FAULT == "own_norm":
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)  # own_norm
    optimizer.step()
