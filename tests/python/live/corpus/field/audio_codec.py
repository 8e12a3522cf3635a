"""A codec whose codebook follows a moving average of the vectors assigned to it."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler


class Codebook(nn.Module):
    def __init__(self, codes, width, decay=0.9):
        super().__init__()
        self.decay = decay
        self.register_buffer("counts", torch.ones(codes))
        self.register_buffer("sums", torch.randn(codes, width) * 0.3)

    @torch.no_grad()
    def forward(self, vectors):
        codes = self.sums / self.counts[:, None]
        chosen = F.one_hot((vectors[:, None] - codes).pow(2).sum(2).argmin(1), len(codes)).to(vectors.dtype)
        if self.training:
            counts, sums = chosen.sum(0), chosen.t() @ vectors
            self.counts.mul_(self.decay).add_(counts, alpha=1 - self.decay)
            self.sums.mul_(self.decay).add_(sums, alpha=1 - self.decay)
        return chosen @ codes


class Codec(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.decode = nn.Linear(16, 4), nn.Linear(4, 16)
        self.codebook = Codebook(6, 4)

    def forward(self, frames):
        vectors = self.encode(frames)
        nearest = self.codebook(vectors)
        return self.decode(vectors + (nearest - vectors).detach()), (vectors - nearest).pow(2).mean(1)


def main():
    device = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    torch.manual_seed(13)
    frames = torch.randn(64, 16)
    sampler = DistributedSampler(frames)
    model = DistributedDataParallel(Codec().cuda(), device_ids=[device])
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for epoch in range(3):
        sampler.set_epoch(epoch)
        for batch in DataLoader(frames, batch_size=16 // dist.get_world_size(), sampler=sampler):
            rebuilt, commitment = model(batch.cuda())
            loss = F.mse_loss(rebuilt, batch.cuda()) + 0.25 * commitment.mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: code usage {model.module.codebook.counts.sum().item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
