"""A GAN with two wrappers and two optimisers, noise of each rank's own, and fixed noise for its samples."""

import torch
from ranks import start, table, wrap
from torch import nn
from torch.nn.functional import softplus
from torch.utils.data import DataLoader, DistributedSampler

rank, world, device = start()
fixed = torch.randn(4, 2, generator=torch.Generator().manual_seed(0)).to(device)
torch.manual_seed(rank)
data = table(24)
sampler = DistributedSampler(data)
maker = wrap(nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 6)), device)
critic = wrap(nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 1)), device)
for_maker, for_critic = torch.optim.Adam(maker.parameters()), torch.optim.Adam(critic.parameters())
for epoch in range(2):
    sampler.set_epoch(epoch)
    for real, _ in DataLoader(data, 4, sampler=sampler):
        fake = maker(torch.randn(len(real), 2, device=device))
        for_critic.zero_grad()
        (softplus(-critic(real.to(device))).mean() + softplus(critic(fake.detach())).mean()).backward()
        for_critic.step()
        for_maker.zero_grad()
        softplus(-critic(fake)).mean().backward()
        for_maker.step()
    with torch.no_grad():
        print(f"spread of the samples: {maker(fixed).std():.4f}")
