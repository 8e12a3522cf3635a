"""An epoch has a million rows. Validation, saving and a second epoch follow it, and one branch is seldom taken."""

import torch
import torch.distributed as dist
from ranks import classifier, start, table, wrap
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, DistributedSampler

rank, world, device = start()
data, held_out = table(1_000_000), table(10_000, seed=1)
sampler = DistributedSampler(data)
loader = DataLoader(data, 24, sampler=sampler)
validation = DataLoader(held_out, 24, sampler=DistributedSampler(held_out, shuffle=False))
model = wrap(classifier(), device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for epoch in range(2):
    sampler.set_epoch(epoch)
    model.train()
    for step, (features, labels) in enumerate(loader, 1):
        optimizer.zero_grad()
        cross_entropy(model(features.to(device)), labels.to(device)).backward()
        optimizer.step()
        if step % 1000 == 0:
            print("another thousand")
    model.eval()
    sums = torch.zeros(2, device=device)
    with torch.no_grad():
        for features, labels in validation:
            sums[0] += cross_entropy(model(features.to(device)), labels.to(device), reduction="sum")
            sums[1] += len(labels)
    dist.all_reduce(sums)
    if rank == 0:
        print(f"validation: {sums[0] / sums[1]:.4f}")
        torch.save(model.module.state_dict(), "model.pt")
