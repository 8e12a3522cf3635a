"""fully_sharded.py [FAULT]: FSDP2, with replicas of its shards on four ranks."""

import os
import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

FAULT = "".join(sys.argv[1:])
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
world = dist.get_world_size()
mesh = init_device_mesh("cuda", (2, 2), mesh_dim_names=("replicas", "shards")) if world == 4 else None

torch.manual_seed(0)
labels = torch.randint(3, (32,))
if FAULT == "ignored_labels":
    labels[::3] = -100
data = TensorDataset(torch.randn(32, 6), labels)
norm = nn.BatchNorm1d(9) if FAULT == "batch_norm" else nn.LayerNorm(9)
model = nn.Sequential(nn.Linear(6, 9), norm, nn.Tanh(), nn.Linear(9, 3)).cuda()
early = torch.optim.SGD(model.parameters(), lr=0.1) if FAULT == "early_optimizer" else None
fully_shard(model[0], mesh=mesh)
if FAULT != "root_left_out":
    fully_shard(model, mesh=mesh)
optimizer = early or torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
loader = DataLoader(data, 4, sampler=None if FAULT == "no_sampler" else DistributedSampler(data))  # no_sampler
for x, y in loader:
    optimizer.zero_grad()
    reduction = "sum" if FAULT in ("summed_loss", "fixed_divisor") else "mean"
    loss = F.cross_entropy(model(x.cuda()), y.cuda(), reduction=reduction)  # ignored_labels
    (loss / 4 if FAULT == "fixed_divisor" else loss).backward()  # summed_loss
    optimizer.step()  # early_optimizer root_left_out
with torch.no_grad():
    total = sum(model(x.cuda()).square().mean() for x, _ in loader) / len(loader)
dist.all_reduce(total, dist.ReduceOp.AVG)
print(f"validation {total:.4f}")
dist.destroy_process_group()
