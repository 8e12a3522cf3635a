"""A Transformer of 100 million weights under FSDP2, for two epochs of made-up rows."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler

WORDS, WIDTH = 10_000, 768

dist.init_process_group("nccl")
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.manual_seed(0)
blocks = [nn.TransformerEncoderLayer(WIDTH, 12, 4 * WIDTH, batch_first=True) for _ in range(12)]
model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *blocks, nn.Linear(WIDTH, WORDS))
for part in (*blocks, model):
    fully_shard(part)
optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
rows = torch.randint(WORDS, (6400, 129))
sampler = DistributedSampler(rows)
for epoch in range(2):
    sampler.set_epoch(epoch)
    for words in DataLoader(rows, 8, sampler=sampler):
        optimizer.zero_grad()
        scores = model(words[:, :-1].cuda())
        nn.functional.cross_entropy(scores.flatten(0, 1), words[:, 1:].cuda().flatten()).backward()
        optimizer.step()
dist.destroy_process_group()
