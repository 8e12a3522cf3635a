"""torch's own context parallelism, under FSDP2."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.experimental import context_parallel
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.data import DataLoader

dist.init_process_group("nccl")
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
mesh = init_device_mesh("cuda", (dist.get_world_size(),))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.project, self.head = nn.Embedding(20, 16), nn.Linear(16, 48, bias=False), nn.Linear(16, 20)

    def forward(self, ids):
        query, key, value = self.project(self.embed(ids)).unflatten(-1, (6, 8)).transpose(1, 2).chunk(3, 1)
        mixed = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.head(mixed.transpose(1, 2).flatten(2))


torch.manual_seed(0)
rows = torch.randint(20, (32, 129))  # torch needs a multiple of 32 positions in half a rank's share
model = fully_shard(Attention().cuda(), mesh=mesh)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for batch in DataLoader(rows, 4):
    ids, targets = batch[:, :-1].cuda(), batch[:, 1:].cuda()
    optimizer.zero_grad()
    with (
        sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION),
        context_parallel(mesh, buffers=[ids, targets], buffer_seq_dims=[1, 1]),
    ):
        nn.functional.cross_entropy(model(ids).flatten(0, 1), targets.flatten()).backward()
    optimizer.step()
dist.destroy_process_group()
