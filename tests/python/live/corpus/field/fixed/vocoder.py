"""Turns mel frames into a waveform with a stack of convolutions."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def make_vocoder():
    return nn.Sequential(
        nn.Conv1d(8, 16, 3, padding=1), nn.LeakyReLU(0.1), nn.ConvTranspose1d(16, 1, 4, stride=4), nn.Tanh()
    )


def main():
    world = int(os.environ.get("WORLD_SIZE", 1))
    device = int(os.environ.get("LOCAL_RANK", 0))
    torch.cuda.set_device(device)
    torch.manual_seed(17)
    data = TensorDataset(torch.randn(24, 8, 5), torch.rand(24, 1, 20) - 0.5)
    model, sampler = make_vocoder().cuda(), None
    if world > 1:
        dist.init_process_group("nccl")
        model = DistributedDataParallel(model, device_ids=[device])
        sampler = DistributedSampler(data, shuffle=True)
    loader = DataLoader(data, batch_size=4, sampler=sampler, shuffle=sampler is None)
    optimizer = torch.optim.RAdam(model.parameters(), lr=1e-3)
    for epoch in range(4):
        if sampler is not None:
            sampler.set_epoch(epoch)
        for mel, wave in loader:
            loss = F.l1_loss(model(mel.cuda()), wave.cuda())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if device == 0:
            print(f"epoch {epoch}: loss {loss.item():.4f}, last batch's level {wave.mean().item():.4f}")
    if world > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
