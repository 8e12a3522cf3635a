"""Spots ten spoken keywords in short clips, with four batches to each update."""

import os
from contextlib import nullcontext

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

ACCUMULATE = 4


def train_epoch(model, optimizer, loader):
    for index, (clips, keywords) in enumerate(loader):
        context = model.no_sync if index % ACCUMULATE != 0 else nullcontext
        with context():
            loss = F.cross_entropy(model(clips.cuda()), keywords.cuda())
            (loss / ACCUMULATE).backward()
        if (index + 1) % ACCUMULATE == 0:
            nn.utils.clip_grad_norm_(model.parameters(), 5.0)
            optimizer.step()
            optimizer.zero_grad()
    return loss.item()


def main():
    device = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    torch.manual_seed(22)
    keywords = torch.randint(10, (256,))
    data = TensorDataset(torch.randn(10, 8, 16)[keywords] + torch.randn(256, 8, 16), keywords)
    network = nn.Sequential(nn.Conv1d(8, 12, 3), nn.ReLU(), nn.Flatten(), nn.Linear(168, 10)).cuda()
    model = DistributedDataParallel(network, device_ids=[device])
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    sampler = DistributedSampler(data)
    loader = DataLoader(data, batch_size=4, sampler=sampler)
    for epoch in range(3):
        sampler.set_epoch(epoch)
        loss = train_epoch(model, optimizer, loader)
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: loss {loss:.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
