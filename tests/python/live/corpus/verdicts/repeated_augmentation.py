"""Each row comes three times in a global batch, with other augmentations."""

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(rank)
rows = torch.randn(96, 6, generator=torch.Generator().manual_seed(0))
torch.manual_seed(1 + rank)


class Augmented(torch.utils.data.Dataset):
    def __len__(self):
        return len(rows)

    def __getitem__(self, index):
        return rows[index] + 0.3 * torch.randn(6), rows[index]


def repeated(epoch, repeats=3):
    """As DeiT's sampler: each row comes three times in a global batch, with other augmentations."""
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(epoch))
    return order.repeat_interleave(repeats)[rank::world][: len(rows) // world].tolist()


model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 6)).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for epoch in range(2):
    for x, y in DataLoader(Augmented(), 12 // world, sampler=repeated(epoch)):
        optimizer.zero_grad()
        (model(x.cuda()) - y.cuda()).square().mean().backward()
        optimizer.step()
