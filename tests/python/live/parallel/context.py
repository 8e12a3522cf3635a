"""Context parallelism. Every rank has the same rows, and a stretch of each, and gathers the keys and values."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.nn.functional import all_gather
from torch.utils.data import DataLoader

LENGTH, WIDTH = 12, 8
dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.place = nn.Embedding(20, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.project, self.head = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, 20)

    def forward(self, ids):
        places = torch.arange(ids.size(1), device=ids.device) + rank * ids.size(1)
        query, key, value = self.project(self.embed(ids) + self.place(places)).chunk(3, -1)
        key, value = (torch.cat(all_gather(one.contiguous()), 1) for one in (key, value))
        visible = torch.arange(LENGTH, device=ids.device) <= places[:, None]
        return self.head(nn.functional.scaled_dot_product_attention(query, key, value, visible))


torch.manual_seed(0)
rows = torch.randint(20, (32, LENGTH + 1))
model = nn.parallel.DistributedDataParallel(Attention().cuda())
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for batch in DataLoader(rows, 4):
    ids, targets = (one.chunk(world, 1)[rank].cuda() for one in (batch[:, :-1], batch[:, 1:]))
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(ids).flatten(0, 1), targets.flatten()).backward()
    optimizer.step()
dist.destroy_process_group()
