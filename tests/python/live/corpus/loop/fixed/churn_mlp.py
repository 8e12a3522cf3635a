"""Churn prediction from tabular features, one process for each GPU."""

import os
import socket

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
import torch.nn as nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

TOTAL_BATCH = 16
EPOCHS = 2
CHECKPOINT = os.path.join("checkpoints", "churn.pt")


def customers(n):
    g = torch.Generator().manual_seed(17)
    features = torch.randn(n, 10, generator=g)
    return TensorDataset(features, (features[:, 0] * features[:, 1] > 0).float())


def save_checkpoint(model, optimizer, epoch):
    os.makedirs(os.path.dirname(CHECKPOINT), exist_ok=True)
    state = {"model": model.module.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}
    torch.save(state, CHECKPOINT)


def worker(rank, world_size, port):
    dist.init_process_group("nccl", init_method=f"tcp://127.0.0.1:{port}", rank=rank, world_size=world_size)
    torch.cuda.set_device(rank)
    torch.manual_seed(17)

    dataset = customers(64)
    sampler = DistributedSampler(dataset, num_replicas=world_size, rank=rank)
    loader = DataLoader(dataset, batch_size=TOTAL_BATCH // world_size, sampler=sampler)
    net = nn.Sequential(nn.Linear(10, 32), nn.LayerNorm(32), nn.ReLU(), nn.Linear(32, 1), nn.Flatten(0))
    model = DDP(net.to(rank), device_ids=[rank])
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        for features, churned in loader:
            optimizer.zero_grad()
            loss = nn.functional.binary_cross_entropy_with_logits(model(features.to(rank)), churned.to(rank))
            loss.backward()
            optimizer.step()
        if rank == 0:
            print(f"epoch {epoch} | train loss {loss.item():.4f}")
            save_checkpoint(model, optimizer, epoch)
    dist.destroy_process_group()


def free_port():
    with socket.socket() as s:
        s.bind(("127.0.0.1", 0))
        return s.getsockname()[1]


if __name__ == "__main__":
    gpus = torch.cuda.device_count()
    mp.spawn(worker, args=(gpus, free_port()), nprocs=gpus)
