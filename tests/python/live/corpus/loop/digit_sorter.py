"""A transformer learns to sort digits. Each epoch restarts from the checkpoint, as a pre-empted job would."""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn as nn
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.utils.data import DataLoader, DistributedSampler

LENGTH = 8


class Sorter(nn.Module):
    def __init__(self, width=24):
        super().__init__()
        self.digits = nn.Embedding(10, width)
        self.places = nn.Embedding(LENGTH, width)
        self.layers = nn.Sequential(*[nn.TransformerEncoderLayer(width, 2, 32, batch_first=True) for _ in range(2)])
        self.head = nn.Linear(width, 10)

    def forward(self, x):
        return self.head(self.layers(self.digits(x) + self.places.weight))


def run_epoch(epoch, data, args, device):
    model = nn.parallel.DistributedDataParallel(Sorter().to(device), device_ids=[device.index])
    optimizer = ZeroRedundancyOptimizer(model.parameters(), optimizer_class=torch.optim.AdamW, lr=args.lr, eps=1e-6)
    if epoch > 0:
        state = torch.load(args.checkpoint, map_location=device)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])

    sampler = DistributedSampler(data)
    sampler.set_epoch(epoch)
    for x in DataLoader(data, args.batch, sampler=sampler):
        x = x.to(device)
        loss = nn.functional.cross_entropy(model(x).transpose(1, 2), x.sort(1).values)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    optimizer.consolidate_state_dict(to=0)
    if dist.get_rank() == 0:
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, args.checkpoint)
        print(f"epoch {epoch}: training loss {loss.item():.4f}, saved {args.checkpoint}")
    dist.barrier()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--lr", type=float, default=3e-3)
    parser.add_argument("--checkpoint", type=Path, default=Path("sorter.pt"))
    args = parser.parse_args()

    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    torch.manual_seed(1)
    data = torch.randint(10, (28, LENGTH))
    for epoch in range(args.epochs):
        run_epoch(epoch, data, args, device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
