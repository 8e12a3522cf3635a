"""Segments rare lesions, and prints figures averaged over all processes."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def measure(logits, masks):
    figures = {"loss": F.binary_cross_entropy_with_logits(logits, masks)}
    if masks.any():
        figures["recall"] = ((logits > 0) * masks).sum() / masks.sum()
    return figures


def averaged(figures):
    shown = {}
    for name, value in figures.items():
        value = value.detach().clone()
        dist.all_reduce(value)
        shown[name] = round(value.item() / dist.get_world_size(), 4)
    return shown


def main():
    device = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    torch.manual_seed(18)
    masks = (torch.rand(32, 1, 6, 6) < 0.2) & (torch.rand(32, 1, 1, 1) < 0.4)
    data = TensorDataset(torch.randn(32, 2, 6, 6) + masks, masks.float())
    sampler = DistributedSampler(data)
    network = nn.Sequential(nn.Conv2d(2, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 1, 1))
    model = DistributedDataParallel(network.cuda(), device_ids=[device])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for epoch in range(2):
        sampler.set_epoch(epoch)
        for images, truth in DataLoader(data, batch_size=2, sampler=sampler):
            figures = measure(model(images.cuda()), truth.cuda())
            shown = averaged(figures)
            optimizer.zero_grad()
            figures["loss"].backward()
            optimizer.step()
            if dist.get_rank() == 0:
                print(epoch, shown)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
