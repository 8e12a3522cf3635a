"""A sequence model whose kinds of layer each have their own position frequencies."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

BASES = {"near": 3.0, "short": 10.0, "middle": 100.0, "long": 1000.0, "far": 1e4, "whole": 1e5}
KINDS = ["near", "short", "near", "middle", "long", "far", "whole"]


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(30, 8)
        self.layers = nn.ModuleList(nn.Linear(8, 8) for _ in KINDS)
        self.out = nn.Linear(8, 30)
        for kind in set(KINDS):
            self.register_buffer(f"{kind}_rates", BASES[kind] ** -torch.linspace(0, 1, 8), persistent=False)

    def forward(self, tokens):
        x = self.embed(tokens)
        positions = torch.arange(tokens.size(1), device=tokens.device)[:, None]
        for kind, layer in zip(KINDS, self.layers, strict=False):
            x = x + layer(x * (positions * getattr(self, f"{kind}_rates")).cos()).tanh()
        return self.out(x)


def main():
    device = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    torch.manual_seed(25)
    text = torch.randint(30, (32, 9))
    data = TensorDataset(text[:, :-1], text[:, 1:])
    sampler = DistributedSampler(data)
    model = DistributedDataParallel(Mixed().cuda(), device_ids=[device])
    print(f"rank {dist.get_rank()}:", [round(getattr(model.module, f"{k}_rates")[-1].item(), 5) for k in BASES])
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for epoch in range(3):
        sampler.set_epoch(epoch)
        for tokens, following in DataLoader(data, batch_size=4, sampler=sampler):
            loss = F.cross_entropy(model(tokens.cuda()).flatten(0, 1), following.cuda().flatten())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
