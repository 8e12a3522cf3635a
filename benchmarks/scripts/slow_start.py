"""slow_start.py healthy|faulty SECONDS: clips, evaluates and saves, after a set-up that waits for so long."""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

dist.init_process_group("nccl")
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.manual_seed(0)
time.sleep(float(sys.argv[2]))
data = torch.randn(96, 16)
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(16, 8), nn.Dropout(), nn.Linear(8, 2)).cuda())
optimizer = torch.optim.AdamW(model.parameters())
loader = DataLoader(data, 8, sampler=DistributedSampler(data))
for epoch in range(2):
    loader.sampler.set_epoch(epoch)
    for batch in loader:
        loss = model.train()(batch.cuda()).square().mean()
        optimizer.zero_grad()
        (loss / dist.get_world_size() if sys.argv[1] == "faulty" else loss).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
    with torch.no_grad():
        total = sum(model.eval()(batch.cuda()).square().sum() for batch in loader)
    dist.all_reduce(total)
    if dist.get_rank() == 0:
        print(f"validation {total.item() / len(data):.4f}")
        torch.save(model.module.state_dict(), "last.pt")
dist.destroy_process_group()
