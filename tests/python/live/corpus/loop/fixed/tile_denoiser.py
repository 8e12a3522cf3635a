"""A very small denoising diffusion model for 8x8 tiles."""

import argparse
import os

import torch
import torch.distributed as dist
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, DistributedSampler

STEPS = 100


class NoisePredictor(nn.Module):
    def __init__(self, channels=16):
        super().__init__()
        self.time = nn.Embedding(STEPS, channels)
        self.inp = nn.Conv2d(1, channels, 3, padding=1)
        self.mid = nn.Sequential(nn.GroupNorm(4, channels), nn.SiLU(), nn.Conv2d(channels, channels, 3, padding=1))
        self.out = nn.Conv2d(channels, 1, 3, padding=1)

    def forward(self, x, t):
        h = self.inp(x) + self.time(t)[:, :, None, None]
        return self.out(F.silu(h + self.mid(h)))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=42)
    args = parser.parse_args()

    dist.init_process_group("nccl")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    torch.manual_seed(args.seed + dist.get_rank())

    tiles = torch.randn(32, 1, 8, 8, generator=torch.Generator().manual_seed(0)).cumsum(-1).tanh()
    sampler = DistributedSampler(tiles, seed=args.seed)
    loader = DataLoader(tiles, batch_size=args.batch_size, sampler=sampler)
    alpha_bar = torch.cumprod(1 - torch.linspace(1e-4, 0.05, STEPS, device=device), 0)

    model = nn.parallel.DistributedDataParallel(NoisePredictor().to(device), device_ids=[device.index])
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)

    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        for clean in loader:
            clean = clean.to(device)
            t = torch.randint(0, STEPS, (len(clean),), device=device)
            noise = torch.randn_like(clean)
            a = alpha_bar[t].view(-1, 1, 1, 1)
            loss = F.mse_loss(model(a.sqrt() * clean + (1 - a).sqrt() * noise, t), noise)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if dist.get_rank() == 0:
            print(f"epoch={epoch} train_loss={loss.item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
