"""It asks for as many batches as the shortest of the ranks' long epochs has, and so bears no shorter one."""

import torch
import torch.distributed as dist
from ranks import classifier, start, table, wrap
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

rank, world, device = start()
loader = DataLoader(table(400_000 + 8 * rank, seed=rank), 8, shuffle=True)
count = torch.tensor(len(loader), device=device)
dist.all_reduce(count, dist.ReduceOp.MIN)
model = wrap(classifier(), device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(2):
    batches = iter(loader)
    for _ in range(count.item()):
        features, labels = next(batches)
        optimizer.zero_grad()
        cross_entropy(model(features.to(device)), labels.to(device)).backward()
        optimizer.step()
