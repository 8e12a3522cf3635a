"""House-price regressor that logs the loss over all ranks."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

strategies = ["ddp"]
log = []


def model():
    return nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 1))


def batches():
    return [(torch.randn(6, 5), torch.randn(6, 1)) for _ in range(2)]


def step(model, batch, device):
    loss = F.huber_loss(model(batch[0].to(device)), batch[1].to(device))
    losses = [torch.zeros_like(loss) for _ in range(dist.get_world_size())]
    dist.all_gather(losses, loss.detach())
    if dist.get_rank() == 0:
        log.append(torch.stack(losses).mean().item())
    return loss
