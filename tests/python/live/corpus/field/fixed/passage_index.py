"""Trains a passage encoder, and frees the GPU between epochs to rebuild a search index."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def rebuild_index(passages):
    passages = F.normalize(passages.cuda(), dim=1)
    return (passages @ passages.t()).topk(2).indices[:, 1].cpu()


def main():
    device = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    torch.manual_seed(26)
    passages = torch.randn(24, 12)
    network = nn.Sequential(nn.Linear(12, 24), nn.Tanh(), nn.Linear(24, 12))
    model = DistributedDataParallel(network.cuda(), device_ids=[device])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    nearest = rebuild_index(passages)
    for epoch in range(4):
        data = TensorDataset(passages, passages[nearest])
        sampler = DistributedSampler(data)
        sampler.set_epoch(epoch)
        for passage, neighbour in DataLoader(data, batch_size=4, sampler=sampler):
            loss = F.mse_loss(model(passage.cuda()), neighbour.cuda())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"rank {dist.get_rank()} epoch {epoch}: size of the last bias {network[2].bias.norm().item():.6f}")
        del model
        network.cpu()
        nearest = rebuild_index(passages)
        model = DistributedDataParallel(network.cuda(), device_ids=[device])  # noqa: F841
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
