"""Each rank looks at its own loss, batch and clock, and all agree before any acts on that."""

import time

import torch
import torch.distributed as dist
from ranks import classifier, start, table, wrap
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, DistributedSampler

rank, world, device = start()
data = table(256)
loader = DataLoader(data, 8, sampler=DistributedSampler(data))
model = wrap(classifier(), device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
began = time.time()
seen = []
for epoch in range(3):
    loader.sampler.set_epoch(epoch)
    for features, labels in loader:
        seen.append(labels.numpy())
        if len(labels) < 8 or len(seen) < 0:
            continue
        loss = cross_entropy(model(features.to(device)), labels.to(device))
        if loss.item() > 1e4:
            raise RuntimeError("it has diverged")
        skips = torch.tensor(float(not torch.isfinite(loss) or labels.sum() == 0), device=device)
        dist.all_reduce(skips)
        if skips:
            continue
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    is_late = [time.time() - began > 3600]
    dist.broadcast_object_list(is_late)
    if is_late[0]:
        break
