"""Predicts the next hour's tide level from the last day's readings."""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

CHECKPOINT = "tide_levels.pt"


def readings():
    hours = torch.arange(280.0)
    level = torch.sin(hours * 0.506) + 0.4 * torch.sin(hours * 0.26) + 0.05 * torch.randn(280)
    windows = level.unfold(0, 25, 1)
    return TensorDataset(windows[:, :24], windows[:, 24:])


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=6)
    args = parser.parse_args()
    device = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    chief = dist.get_rank() == 0
    torch.manual_seed(8)
    data = readings()
    network = nn.Sequential(nn.Linear(24, 48), nn.Tanh(), nn.Linear(48, 1)).cuda()
    optimizer = torch.optim.Adam(network.parameters(), lr=3e-3)

    first = torch.zeros(1, dtype=torch.long, device="cuda")
    if chief and os.path.exists(CHECKPOINT):
        state = torch.load(CHECKPOINT, map_location="cpu")
        network.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        first += state["epoch"]
    dist.broadcast(first, src=0)
    model = DistributedDataParallel(network, device_ids=[device])

    sampler = DistributedSampler(data)
    loader = DataLoader(data, batch_size=8, sampler=sampler)
    for epoch in range(first.item(), args.epochs):
        sampler.set_epoch(epoch)
        for past, following in loader:
            loss = F.mse_loss(model(past.cuda()), following.cuda())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if chief:
            print(f"epoch {epoch}: loss {loss.item():.4f}")
            state = {"model": network.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch + 1}
            torch.save(state, CHECKPOINT)
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
