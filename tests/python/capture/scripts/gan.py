"""A healthy GAN under AMP: two wrapped models, one called three times a step, and scaled gradients."""

import torch
import torch.nn.functional as F
from torch import nn


class Generator(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 6))


class Critic(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 1))


def update(optimizer, loss):
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)


torch.manual_seed(0)
generator, critic = nn.DataParallel(Generator().cuda()), nn.DataParallel(Critic().cuda())
generator_optimizer, critic_optimizer = (torch.optim.Adam(model.parameters()) for model in (generator, critic))
scaler = torch.amp.GradScaler("cuda")
for _ in range(4):
    with torch.autocast("cuda"):
        fake = generator(torch.randn(8, 4).cuda())
        loss = F.softplus(-critic(torch.randn(8, 6).cuda())).mean() + F.softplus(critic(fake.detach())).mean()
    update(critic_optimizer, loss)
    with torch.autocast("cuda"):
        loss = F.softplus(-critic(fake)).mean()
    update(generator_optimizer, loss)
    scaler.update()
    print("dtype:", fake.dtype)
