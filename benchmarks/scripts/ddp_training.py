"""ddp_training.py MODEL [ROWS]: two epochs under DDP on made-up rows. MODEL is resnet50, gpt2 or small."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def resnet50(rows: int) -> tuple:
    import torchvision

    data = torchvision.datasets.FakeData(rows, transform=torchvision.transforms.ToTensor())
    return nn.SyncBatchNorm.convert_sync_batchnorm(torchvision.models.resnet50()), data, 32


def gpt2(rows: int) -> tuple:
    from transformers import GPT2Config, GPT2LMHeadModel

    tokens = torch.randint(GPT2Config().vocab_size, (rows, 513))
    return GPT2LMHeadModel(GPT2Config()), TensorDataset(tokens[:, :-1], tokens[:, 1:]), 8


def small(rows: int) -> tuple:
    data = TensorDataset(torch.randn(rows, 16), torch.randint(4, (rows,)))
    return nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 4)), data, 32


dist.init_process_group("nccl")
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.manual_seed(0)
model, data, batch_size = globals()[sys.argv[1]](int(sys.argv[2]) if sys.argv[2:] else 6400)
model = nn.parallel.DistributedDataParallel(model.cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
sampler = DistributedSampler(data)
for epoch in range(2):
    sampler.set_epoch(epoch)
    for inputs, targets in DataLoader(data, batch_size, sampler=sampler):
        output = model(inputs.cuda())
        scores = getattr(output, "logits", output)
        optimizer.zero_grad()
        nn.functional.cross_entropy(scores.flatten(0, -2), targets.cuda().flatten()).backward()
        optimizer.step()
dist.destroy_process_group()
