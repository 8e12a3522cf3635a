"""megatron.py [FAULT]: tensor parallelism by hand, in pairs of ranks, with a DataLoader."""

import os
import sys

import torch
import torch.distributed as dist
import torch.distributed.nn.functional
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

FAULT = "".join(sys.argv[1:])
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)
assert FAULT not in ("only_pairs", "only_pairs_without_sum") or dist.get_world_size() > 1
size = min(2, dist.get_world_size())
mesh = init_device_mesh("cuda", (dist.get_world_size() // size, size), mesh_dim_names=("dp", "tp"))
pair, place = mesh.get_group("tp"), mesh.get_local_rank("tp")


class Copy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        grad = grad.contiguous().clone()
        if FAULT not in ("no_backward_sum", "only_pairs_without_sum"):
            dist.all_reduce(grad, group=pair)
        return grad


class Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        x = x.clone()
        if FAULT != "no_forward_sum":
            dist.all_reduce(x, group=None if FAULT == "whole_world" else pair)  # whole_world
        return x

    @staticmethod
    def backward(ctx, grad):
        return grad


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(12)
        gate, value, down = torch.randn(16, 12) * 0.3, torch.randn(16, 12) * 0.3, torch.randn(12, 16) * 0.3
        fused = torch.cat([gate.chunk(size)[place], value.chunk(size)[place]])
        if FAULT == "fused_in_runs":
            fused = torch.cat([gate, value]).chunk(size)[place]
        down = down[:, place::size] if FAULT == "strided" else down.chunk(size, 1)[place]
        if FAULT == "own_draws":
            fused = torch.randn(fused.shape, generator=torch.Generator().manual_seed(place + 7)) * 0.3
        self.up, self.down = nn.Parameter(fused.clone()), nn.Parameter(down.clone())
        self.bias = nn.Parameter(torch.full((12,), 0.1))

    def forward(self, x):
        fused = F.linear(Copy.apply(self.norm(x)), self.up)  # no_backward_sum
        gate, value = fused.chunk(2, -1)  # fused_in_runs
        hidden = F.silu(gate) * value
        if FAULT == "bias_in_sum":
            return x + Sum.apply(F.linear(hidden, self.down, self.bias))  # bias_in_sum
        term = F.linear(hidden, self.down)  # no_forward_sum strided
        if FAULT == "sum_in_backward_too":
            return x + dist.nn.functional.all_reduce(term, group=pair) + self.bias
        return x + Sum.apply(term) + self.bias


torch.manual_seed(dist.get_rank() if FAULT == "own_seeds" else 0)
model = nn.Sequential(nn.Linear(6, 12), Block(), Block(), nn.Linear(12, 3)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
rows = torch.Generator().manual_seed(1)
data = TensorDataset(torch.randn(24, 6, generator=rows), torch.randint(3, (24,), generator=rows))
sampler = DistributedSampler(data, mesh["dp"].size(), mesh.get_local_rank("dp"))
for x, y in DataLoader(data, 4, sampler=sampler):
    optimizer.zero_grad()
    F.cross_entropy(model(x.to(device)), y.to(device)).backward()
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad, dist.ReduceOp.AVG, mesh.get_group("dp"))
    if FAULT == "own_norm":
        norm = sum(parameter.grad.square().sum() for parameter in model.parameters()).sqrt()
        for parameter in model.parameters():
            parameter.grad /= norm
    optimizer.step()  # own_norm
if FAULT == "first_rank_saves" and dist.get_rank() == 0:
    torch.save({"model": model.state_dict()}, "model.pt")  # first_rank_saves
torch.save(model.state_dict(), f"part{dist.get_rank()}-of-{len(data)}.pt") if not FAULT else None
dist.destroy_process_group()
