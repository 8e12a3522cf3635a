"""Classify small images of bars by their direction. Runs alone or under torchrun."""

import argparse
import os

import torch
import torch.distributed as dist
import torch.nn as nn
import torch.utils.data as data


def make_images(n):
    g = torch.Generator().manual_seed(0)
    images, labels = 0.3 * torch.randn(n, 1, 8, 8, generator=g), torch.arange(n) % 2
    for i in range(n):
        view = images[i, 0] if labels[i] else images[i, 0].t()
        view[i % 7] += 1.0
    return data.TensorDataset(images, labels)


def train_one_epoch(model, loader, criterion, optimizer, device):
    model.train()
    for images, labels in loader:
        loss = criterion(model(images.to(device)), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-b", "--batch-size", default=4, type=int, help="per GPU")
    parser.add_argument("--epochs", default=3, type=int)
    parser.add_argument("--lr", default=0.05, type=float)
    args = parser.parse_args()

    world_size, rank = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))
    distributed = world_size > 1
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    torch.cuda.set_device(device)
    if distributed:
        dist.init_process_group("nccl")
    torch.manual_seed(0)

    model = nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 8, 3, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(128, 2),
    ).to(device)
    if distributed:
        model = nn.parallel.DistributedDataParallel(model, device_ids=[device.index])

    dataset = make_images(40)
    sampler = data.distributed.DistributedSampler(dataset) if distributed else None
    loader = data.DataLoader(dataset, batch_size=args.batch_size, shuffle=sampler is None, sampler=sampler)
    optimizer = torch.optim.SGD(model.parameters(), args.lr, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.1)

    for epoch in range(args.epochs):
        if distributed:
            sampler.set_epoch(epoch)
        loss = train_one_epoch(model, loader, nn.CrossEntropyLoss(), optimizer, device)
        scheduler.step()
        if rank == 0:
            print(f"Epoch {epoch}\tTrain loss {loss:.4f}")
    if distributed:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
