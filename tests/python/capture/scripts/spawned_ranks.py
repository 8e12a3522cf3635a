"""spawned_ranks.py PORT: DDP by mp.spawn that never ends. Without a DistributedSampler, ranks get the same rows."""

import os
import sys

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def train(rank, world, port):
    os.write(1, f"process: {os.getpid()}\n".encode())
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", init_method=f"tcp://127.0.0.1:{port}", rank=rank, world_size=world)
    torch.manual_seed(0)
    loader = DataLoader(TensorDataset(torch.randn(32, 6), torch.randint(3, (32,))), batch_size=8, shuffle=True)
    model = nn.parallel.DistributedDataParallel(nn.Linear(6, 3).cuda(), [rank])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    while True:
        for x, y in loader:
            optimizer.zero_grad()
            F.cross_entropy(model(x.cuda()), y.cuda()).backward()
            optimizer.step()


if __name__ == "__main__":
    world = torch.cuda.device_count()
    mp.spawn(train, args=(world, sys.argv[1]), nprocs=world)
