"""A convolutional VAE with an exponential moving average of its weights."""

import copy
import logging
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

LATENT = 4
BATCH_SIZE = 6
EPOCHS = 3
EMA_DECAY = 0.9


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(1, 8, 4, 2, 1), nn.ELU(), nn.Flatten(), nn.Linear(128, 2 * LATENT))
        self.decoder = nn.Sequential(
            nn.Linear(LATENT, 128), nn.ELU(), nn.Unflatten(1, (8, 4, 4)), nn.ConvTranspose2d(8, 1, 4, 2, 1)
        )

    def forward(self, x):
        mean, log_var = self.encoder(x).chunk(2, dim=1)
        z = mean + torch.randn_like(mean) * (0.5 * log_var).exp()
        return self.decoder(z), mean, log_var


def elbo_loss(x, logits, mean, log_var):
    reconstruction = F.binary_cross_entropy_with_logits(logits, x, reduction="sum")
    divergence = -0.5 * torch.sum(1 + log_var - mean.square() - log_var.exp())
    return (reconstruction + divergence) / x.size(0)


def main():
    dist.init_process_group("nccl")
    rank, local_rank = dist.get_rank(), int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(local_rank)
    logging.basicConfig(
        level=logging.INFO if rank == 0 else logging.WARNING, format="%(name)s %(levelname)s %(message)s"
    )
    torch.manual_seed(1000 + rank)

    glyphs = torch.rand(40, 1, 8, 8, generator=torch.Generator().manual_seed(0)) ** 3
    sampler = DistributedSampler(glyphs)
    loader = DataLoader(glyphs, batch_size=BATCH_SIZE, sampler=sampler)
    model = nn.parallel.DistributedDataParallel(VAE().cuda(), device_ids=[local_rank])
    ema = copy.deepcopy(model.module).requires_grad_(False) if rank == 0 else None
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        for step, x in enumerate(loader):
            x = x.cuda()
            loss = elbo_loss(x, *model(x))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if ema is not None:
                for average, current in zip(ema.parameters(), model.parameters(), strict=False):
                    average.lerp_(current.detach(), 1 - EMA_DECAY)
            logging.info("epoch %d step %d loss %.3f", epoch, step, loss.item())
    if ema is not None:
        torch.save(ema.state_dict(), "vae_ema.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
