"""Trains briefly, keeps a snapshot, and goes on from that snapshot at a lower rate."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

SNAPSHOT = "two_phases_snapshot.pt"


def train(model, optimizer, data, epochs):
    sampler = DistributedSampler(data)
    for epoch in epochs:
        sampler.set_epoch(epoch)
        for x, y in DataLoader(data, batch_size=8, sampler=sampler):
            loss = F.cross_entropy(model(x.cuda()), y.cuda())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: loss {loss.item():.4f}")


def main():
    device = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    torch.manual_seed(14)
    data = TensorDataset(torch.randn(48, 20), torch.randint(3, (48,)))
    network = nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Linear(32, 3)).cuda()
    model = DistributedDataParallel(network, device_ids=[device])
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    train(model, optimizer, data, range(1))
    if dist.get_rank() == 0:
        torch.save({"model": network.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 1}, SNAPSHOT)
    dist.barrier()

    snapshot = torch.load(SNAPSHOT)
    network.load_state_dict(snapshot["model"])
    optimizer.load_state_dict(snapshot["optimizer"])
    for group in optimizer.param_groups:
        group["lr"] = 1e-3
    train(model, optimizer, data, range(snapshot["epoch"], 4))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
