"""A vision recipe: loader workers, mixup, a loss scaler, an averaged copy, and an evaluation after each epoch."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import cross_entropy
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
torch.manual_seed(0)
train, held_out = (TensorDataset(torch.randn(rows, 3, 32, 32), torch.randint(10, (rows,))) for rows in (512, 64))
layers = nn.Conv2d(3, 32, 4, 4), nn.GroupNorm(4, 32), nn.GELU(), nn.Conv2d(32, 64, 2, 2), nn.GELU(), nn.Flatten()
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers, nn.Linear(1024, 10)).cuda())
average = AveragedModel(model.module, multi_avg_fn=get_ema_multi_avg_fn(0.99))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
scaler = torch.amp.GradScaler(init_scale=1024)
sampler = DistributedSampler(train)
for epoch in range(3):
    sampler.set_epoch(epoch)
    for batch in DataLoader(train, 8, sampler=sampler, num_workers=1):
        pictures, classes = (tensor.cuda() for tensor in batch)
        share = torch.distributions.Beta(0.2, 0.2).sample().item()
        pictures, others = share * pictures + (1 - share) * pictures.flip(0), classes.flip(0)
        with torch.autocast("cuda", torch.float16):
            scores = model(pictures)
            loss = share * cross_entropy(scores, classes) + (1 - share) * cross_entropy(scores, others)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        average.update_parameters(model.module)
    right = torch.zeros((), device="cuda")
    with torch.no_grad():
        for pictures, classes in DataLoader(held_out, 8, sampler=DistributedSampler(held_out, shuffle=False)):
            right += (average(pictures.cuda()).argmax(1) == classes.cuda()).sum()
    dist.all_reduce(right)
    if dist.get_rank() == 0:
        print(f"epoch {epoch}: accuracy {right.item() / len(held_out):.4f}")
dist.destroy_process_group()
