"""two_axes.py [FAULT]: tensor parallelism inside FSDP2. The mesh starts the group, and chooses the GPU."""

import os
import sys

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

world = int(os.environ["WORLD_SIZE"])
width = min(world, 2)
mesh = init_device_mesh("cuda", (world // width, width), mesh_dim_names=("dp", "tp"))
replicas, replica = mesh["dp"].size(), mesh["dp"].get_local_rank()

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3)).cuda()
parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
fully_shard(model, mesh=mesh["dp"])
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(10):
    torch.manual_seed(step * (1 if "overlapping_seeds" in sys.argv else replicas) + replica)
    rows = torch.rand(4, 6, device="cuda")  # overlapping_seeds
    optimizer.zero_grad()
    model(rows).square().mean().backward()
    optimizer.step()
