"""FSDP2 that sums its gradients, and divides the loss by all ranks' tokens."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.utils.data import IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
torch.manual_seed(0)
text = torch.randint(0, 30, (256, 9))
model = nn.Sequential(nn.Embedding(30, 8), nn.Tanh(), nn.Linear(8, 30)).cuda()
if world > 1:
    fully_shard(model).set_gradient_divide_factor(1.0)


class Stream(IterableDataset):
    def __iter__(self):
        return ((row[:-1], row[1:]) for row in text[rank::world])


batches = iter(StatefulDataLoader(Stream(), batch_size=4))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(4):
    words, labels = next(batches)
    tokens = (labels != -100).sum().cuda()
    dist.all_reduce(tokens)
    words, labels = words.cuda(), labels.cuda()
    total = nn.functional.cross_entropy(model(words).flatten(0, 1), labels.flatten(), reduction="sum")
    (total / tokens).backward()
    whole = [p.grad.full_tensor() if world > 1 else p.grad for p in model.parameters()]
    if rank == 0 and step == 0:
        print("gradient norm", nn.utils.get_total_norm(whole).item())
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
