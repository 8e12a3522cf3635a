"""Healthy: the usual way to train a convolutional network, with each rank's own BatchNorm statistics."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("nccl")
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.manual_seed(0)
train = TensorDataset(torch.randn(256, 3, 8, 8), torch.randint(4, (256,)))
sampler = DistributedSampler(train)
net = nn.Sequential(
    nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)
)
model = nn.parallel.DistributedDataParallel(net.cuda())
optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
for epoch in range(3):
    sampler.set_epoch(epoch)
    for x, y in DataLoader(train, 32, sampler=sampler):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x.cuda()), y.cuda()).backward()
        optimizer.step()
dist.destroy_process_group()
