"""Self-supervised pre-training of a small convnet on two views of each image."""

import os

import torch
import torch.distributed as dist
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

BATCH = 4
EPOCHS = 2
TAU = 0.2


def build_encoder():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.GroupNorm(2, 8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 16, 3, padding=1),
        nn.GroupNorm(4, 16),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, 16),
    )


def gather_features(z):
    parts = [torch.zeros_like(z) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, z.contiguous())
    parts[dist.get_rank()] = z
    return torch.cat(parts)


def info_nce(left, right):
    labels = torch.arange(len(left), device=left.device) + dist.get_rank() * len(left)
    left_to_right = left @ gather_features(right).T / TAU
    right_to_left = right @ gather_features(left).T / TAU
    return (F.cross_entropy(left_to_right, labels) + F.cross_entropy(right_to_left, labels)) / 2


def main():
    gpu = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(gpu)
    dist.init_process_group("nccl")
    torch.manual_seed(7)

    images = TensorDataset(torch.randn(32, 3, 10, 10))
    sampler = DistributedSampler(images, seed=7)
    loader = DataLoader(images, batch_size=BATCH, sampler=sampler, drop_last=True, pin_memory=True)
    encoder = nn.parallel.DistributedDataParallel(build_encoder().cuda(), device_ids=[gpu])
    optimizer = torch.optim.SGD(encoder.parameters(), lr=0.02, momentum=0.9, weight_decay=1e-4)

    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        for (x,) in loader:
            x = x.cuda(non_blocking=True)
            views = torch.cat([x[:, :, :8, :8], x[:, :, 2:, 2:].flip(3)])
            left, right = F.normalize(encoder(views), dim=1).chunk(2)
            loss = info_nce(left, right)
            optimizer.zero_grad(set_to_none=True)
            loss.backward()
            optimizer.step()
        if dist.get_rank() == 0:
            print(f"[{epoch + 1}/{EPOCHS}] training loss {loss.item():.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
