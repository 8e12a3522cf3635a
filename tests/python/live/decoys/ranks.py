"""What the scripts of this folder share."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import TensorDataset


def start():
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    return dist.get_rank(), dist.get_world_size(), device


def table(rows, seed=0):
    features = torch.randn(rows, 6, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(features, features[:, :3].argmax(1))


def classifier():
    return nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Dropout(0.1), nn.Linear(16, 3))


def wrap(model, device):
    return nn.parallel.DistributedDataParallel(model.to(device), device_ids=[device.index])
