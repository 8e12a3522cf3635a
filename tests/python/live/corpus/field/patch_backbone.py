"""A residual backbone over image patches that trades time for memory."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.inner = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 32), nn.GELU(), nn.Linear(32, width))

    def forward(self, x):
        return x + self.inner(x)


class Backbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(12, 16)
        self.blocks = nn.ModuleList(Block(16) for _ in range(2))
        self.pretraining_head = nn.Linear(16, 12)
        self.head = nn.Linear(16, 5)

    def forward(self, patches):
        x = self.embed(patches)
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=True)
        return self.head(x.mean(1))


def main():
    device = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    torch.manual_seed(10)
    data = TensorDataset(torch.randn(48, 9, 12), torch.randint(5, (48,)))
    sampler = DistributedSampler(data)
    model = Backbone().cuda()
    if dist.get_world_size() > 1:
        model = DistributedDataParallel(model, device_ids=[device], find_unused_parameters=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for epoch in range(3):
        sampler.set_epoch(epoch)
        for patches, labels in DataLoader(data, batch_size=6, sampler=sampler):
            loss = F.cross_entropy(model(patches.cuda()), labels.cuda())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: loss {loss.item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
