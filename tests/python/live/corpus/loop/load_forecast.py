"""One-step forecasting of a noisy periodic signal with a temporal convnet."""

import os

import torch
import torch.distributed as dist
import torch.nn as nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

WINDOW = 12
BATCH_SIZE = 4
EPOCHS = 3
EVAL_EVERY = 2


def windows(n, seed):
    g = torch.Generator().manual_seed(seed)
    phase = 6.28 * torch.rand(n, 1, generator=g)
    series = torch.sin(phase + 0.5 * torch.arange(WINDOW + 1)) + 0.5 * torch.randn(n, WINDOW + 1, generator=g)
    return TensorDataset(series[:, None, :-1], series[:, -1:])


@torch.no_grad()
def validate(model, loader, device):
    model.eval()
    total = sum(nn.functional.mse_loss(model(x.to(device)), y.to(device), reduction="sum") for x, y in loader)
    model.train()
    return total / len(loader.sampler)


def average(value):
    value = value.clone()
    dist.all_reduce(value)
    return value / dist.get_world_size()


def main():
    dist.init_process_group("nccl")
    rank, device = dist.get_rank(), torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    torch.manual_seed(2)

    train_set, val_set = windows(48, seed=0), windows(8, seed=1)
    train_sampler = DistributedSampler(train_set)
    train_loader = DataLoader(train_set, BATCH_SIZE, sampler=train_sampler)
    val_loader = DataLoader(val_set, BATCH_SIZE, sampler=DistributedSampler(val_set, shuffle=False))

    net = nn.Sequential(
        nn.Conv1d(1, 8, 3), nn.GELU(), nn.Conv1d(8, 8, 3, dilation=2), nn.GELU(), nn.Flatten(), nn.Linear(8 * 6, 1)
    )
    model = nn.parallel.DistributedDataParallel(net.to(device), device_ids=[device.index])
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)

    step = 0
    for epoch in range(EPOCHS):
        train_sampler.set_epoch(epoch)
        for x, y in train_loader:
            loss = nn.functional.mse_loss(model(x.to(device)), y.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            if step % EVAL_EVERY == 0:
                val_loss = validate(model, val_loader, device)
                shown = average(val_loss).item()
                scheduler.step(val_loss.item())
                if rank == 0:
                    print(f"step {step} val_mse {shown:.4f} lr {optimizer.param_groups[0]['lr']:.5f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
