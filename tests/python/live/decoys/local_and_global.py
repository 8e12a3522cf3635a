"""Each rank prints its own share's result beside the reduced one, and a running figure while it evaluates."""

import torch
import torch.distributed as dist
from ranks import classifier, start, table, wrap
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, DistributedSampler, Subset

rank, world, device = start()
data, held_out = table(32), table(13, seed=1)
sampler = DistributedSampler(data)
own_share = DataLoader(Subset(held_out, range(rank, len(held_out), world)), 3)
model = wrap(classifier(), device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
for epoch in range(2):
    sampler.set_epoch(epoch)
    model.train()
    for features, labels in DataLoader(data, 4, sampler=sampler):
        optimizer.zero_grad()
        cross_entropy(model(features.to(device)), labels.to(device)).backward()
        optimizer.step()
    model.eval()
    sums = torch.zeros(2, device=device)
    with torch.inference_mode():
        for features, labels in own_share:
            sums[0] += cross_entropy(model.module(features.to(device)), labels.to(device), reduction="sum")
            sums[1] += len(labels)
            print(f"so far {sums[0] / sums[1]:.4f}")
    print(f"this rank's share: {sums[0] / sums[1]:.4f}")
    dist.all_reduce(sums)
    print(f"validation: {sums[0] / sums[1]:.4f}")
    plateau.step(sums[0] / sums[1])
