"""Estimates a car's offset from the middle of its lane, and writes the estimates for the test frames."""

import csv
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


@torch.no_grad()
def predict(model, data):
    loader = DataLoader(data, batch_size=8, sampler=DistributedSampler(data, shuffle=False))
    mine = torch.cat([model(frames.cuda()).squeeze(1) for (frames,) in loader])
    parts = [torch.empty_like(mine) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, mine)
    return torch.cat(parts)[: len(data)].tolist()


def main():
    device = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    torch.manual_seed(12)
    frames = torch.randn(192, 20)
    train = TensorDataset(frames, frames[:, :4].mean(1, keepdim=True))
    test = TensorDataset(torch.randn(48, 20))
    names = [f"frame_{number:03d}" for number in range(len(test))]
    network = nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Linear(32, 1)).cuda()
    model = DistributedDataParallel(network, device_ids=[device])
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    sampler = DistributedSampler(train)

    for epoch in range(3):
        sampler.set_epoch(epoch)
        for frame, offset in DataLoader(train, batch_size=8, sampler=sampler):
            loss = F.smooth_l1_loss(model(frame.cuda()), offset.cuda())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: loss {loss.item():.4f}")

    model.eval()
    offsets = predict(model, test)
    if dist.get_rank() == 0:
        with open("lane_offsets.csv", "w", newline="") as file:
            csv.writer(file).writerows((name, f"{offset:.4f}") for name, offset in zip(names, offsets, strict=False))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
