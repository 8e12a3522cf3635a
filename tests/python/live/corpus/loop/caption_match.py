"""Match small images with their captions."""

import argparse
import os

import torch
import torch.distributed as dist
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


class Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        parts = [torch.empty_like(x) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, x.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(ctx, grad):
        grad = grad.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(grad)
        return grad.chunk(dist.get_world_size())[dist.get_rank()]


class TwoTowers(nn.Module):
    def __init__(self, vocab, dim):
        super().__init__()
        self.vision = nn.Sequential(nn.Conv2d(3, 8, 4, stride=4), nn.GELU(), nn.Flatten(), nn.Linear(32, dim))
        self.words = nn.Embedding(vocab, dim)
        self.text = nn.TransformerEncoderLayer(dim, 2, 32, dropout=0.0, batch_first=True)
        self.log_scale = nn.Parameter(torch.tensor(2.0))

    def forward(self, images, captions):
        text = self.text(self.words(captions)).mean(1)
        return F.normalize(self.vision(images), dim=1) * self.log_scale.exp(), F.normalize(text, dim=1)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()

    dist.init_process_group("nccl")
    rank, device = dist.get_rank(), torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    torch.manual_seed(12)

    dataset = TensorDataset(torch.randn(36, 3, 8, 8), torch.randint(40, (36, 6)))
    sampler = DistributedSampler(dataset)
    loader = DataLoader(dataset, args.batch_size, sampler=sampler, drop_last=True)
    model = nn.parallel.DistributedDataParallel(TwoTowers(40, 16).to(device), device_ids=[device.index])
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3, eps=1e-6)

    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        for images, captions in loader:
            image_z, text_z = model(images.to(device), captions.to(device))
            target = rank * len(images) + torch.arange(len(images), device=device)
            loss = F.cross_entropy(image_z @ Gather.apply(text_z).T, target)
            loss = (loss + F.cross_entropy(text_z @ Gather.apply(image_z).T, target)) / 2
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            with torch.no_grad():
                model.module.log_scale.clamp_(0, 4.6)
        if rank == 0:
            print(f"epoch {epoch} loss {loss.item():.4f} scale {model.module.log_scale.exp().item():.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
