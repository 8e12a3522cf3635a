"""Predicts the secondary structure at the middle of a window of residues."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def setup():
    local_rank = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(local_rank)
    dist.init_process_group("nccl")
    return local_rank, dist.get_world_size()


def make_loader(rank, world):
    residues = torch.randint(20, (384, 9))
    data = TensorDataset(residues, residues[:, 3:6].sum(1) // 20)
    sampler = DistributedSampler(data, num_replicas=world, rank=rank)
    return DataLoader(data, batch_size=8, sampler=sampler)


def main():
    local_rank, world = setup()
    torch.manual_seed(16)
    loader = make_loader(dist.get_rank(), world)
    network = nn.Sequential(nn.Embedding(20, 6), nn.Flatten(), nn.Linear(54, 32), nn.ReLU(), nn.Linear(32, 3))
    model = DistributedDataParallel(network.cuda(), device_ids=[local_rank])
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    for epoch in range(3):
        loader.sampler.set_epoch(epoch)
        for window, structure in loader:
            loss = F.cross_entropy(model(window.cuda()), structure.cuda())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: loss {loss.item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
