"""A small diffusion model."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
torch.manual_seed(42)
images = torch.randn(48, 6)


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.image, self.time, self.out = nn.Linear(6, 8), nn.Linear(1, 8), nn.Linear(8, 6)

    def forward(self, x, level):
        both = self.image(x) + self.time(level)
        return self.out(both.tanh())


model = nn.parallel.DistributedDataParallel(Denoiser().cuda())
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step, clean in enumerate(DataLoader(images, 4, sampler=DistributedSampler(images))):
    clean = clean.cuda()
    noise = torch.randn(clean.shape, device=clean.device)
    level = torch.randint(0, 1000, (len(clean), 1), device=clean.device) / 1000
    if step == 0:
        print("rank", dist.get_rank(), "noise", noise[0, :3].tolist(), flush=True)
    nn.functional.mse_loss(model((1 - level) * clean + level * noise, level), noise).backward()
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
