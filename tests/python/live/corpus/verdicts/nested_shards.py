"""Says whether two questions mean the same."""

import os
import sys

import torch
import torch.distributed as dist
import torch.nn as nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

PER_GPU = int(sys.argv[1]) if len(sys.argv) > 1 else 6


class Encoder(nn.Module):
    def __init__(self, vocabulary, size):
        super().__init__()
        self.table = nn.Embedding(vocabulary, size)
        self.stack = nn.ModuleList(nn.TransformerEncoderLayer(size, 2, 2 * size, 0.0, batch_first=True) for _ in "ab")

    def forward(self, tokens):
        states = self.table(tokens)
        for layer in self.stack:
            states = layer(states)
        return states.mean(dim=1)


class Matcher(nn.Module):
    def __init__(self, vocabulary=30, size=16):
        super().__init__()
        self.encoder = Encoder(vocabulary, size)
        self.scorer = nn.Linear(2 * size, 1)

    def forward(self, pairs):
        left, right = self.encoder(pairs.flatten(0, 1)).unflatten(0, (-1, 2)).unbind(1)
        return self.scorer(torch.cat([left * right, (left - right) ** 2], dim=1)).squeeze(1)


gpu = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(gpu)
dist.init_process_group(backend="nccl")
mesh = init_device_mesh("cuda", (dist.get_world_size(),))

torch.manual_seed(77)
questions, alike = torch.randint(30, (36, 2, 6)), torch.rand(36) < 0.5
questions[alike, 1, :4] = questions[alike, 0, :4]
dataset = TensorDataset(questions, alike.float())
sampler = DistributedSampler(dataset, seed=77)

matcher = Matcher().to(gpu)
for layer in matcher.encoder.stack:
    fully_shard(layer, mesh=mesh)
fully_shard(matcher.encoder, mesh=mesh)
fully_shard(matcher, mesh=mesh)
groups = [{"params": matcher.encoder.parameters(), "lr": 0.02}, {"params": matcher.scorer.parameters(), "lr": 0.1}]
optimizer = torch.optim.SGD(groups, momentum=0.9)

for epoch in (0, 1):
    sampler.set_epoch(epoch)
    for pairs, labels in DataLoader(dataset, batch_size=PER_GPU, sampler=sampler):
        loss = nn.functional.binary_cross_entropy_with_logits(matcher(pairs.to(gpu)), labels.to(gpu))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        report = loss.detach().clone()
        dist.all_reduce(report)
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: loss {report.item() / dist.get_world_size():.5f}")
dist.destroy_process_group()
