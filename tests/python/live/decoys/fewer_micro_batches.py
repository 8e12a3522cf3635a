"""The global batch is fixed, so more ranks accumulate less. It has float16 autocast, clipping and an EMA."""

import contextlib
import copy

import torch
from ranks import classifier, start, table, wrap
from torch.utils.data import DataLoader, DistributedSampler

rank, world, device = start()
window = 4 // world
data = table(64)
sampler = DistributedSampler(data)
loader = DataLoader(data, 4, sampler=sampler)
model = wrap(classifier(), device)
average = copy.deepcopy(model.module).requires_grad_(False)
optimizer = torch.optim.AdamW(model.parameters())
scaler = torch.amp.GradScaler(init_scale=256)
for epoch in range(2):
    sampler.set_epoch(epoch)
    for index, (features, labels) in enumerate(loader, 1):
        with model.no_sync() if index % window else contextlib.nullcontext():
            with torch.autocast("cuda", torch.float16):
                loss = torch.nn.functional.cross_entropy(model(features.to(device)), labels.to(device))
            scaler.scale(loss / window).backward()
        if index % window == 0:
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.2)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            for slow, fast in zip(average.parameters(), model.parameters(), strict=True):
                slow.lerp_(fast.detach(), 0.1)
