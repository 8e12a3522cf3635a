"""ResNet-50 under DDP with SyncBatchNorm, on 32 made-up pictures of 224 x 224 a rank."""

import itertools
import os

import torch
import torch.distributed as dist
import torchvision
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
model = torchvision.models.resnet50(num_classes=10)
if device.type == "cuda":
    torch.cuda.set_device(device)
    model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
model = nn.parallel.DistributedDataParallel(model.to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
data = torchvision.datasets.FakeData(int(os.environ.get("ROWS", "6400")), transform=torchvision.transforms.ToTensor())
sampler = DistributedSampler(data)
loader = DataLoader(data, batch_size=32, sampler=sampler)
for epoch in range(2):
    sampler.set_epoch(epoch)
    for pictures, labels in itertools.islice(loader, int(os.environ.get("STEPS", len(loader)))):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(pictures.to(device)), labels.to(device)).backward()
        optimizer.step()
dist.destroy_process_group()
