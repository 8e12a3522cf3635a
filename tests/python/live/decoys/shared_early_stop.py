"""A helper stops early on a reduced score, which also chooses the checkpoint and is never printed."""

import torch
import torch.distributed as dist
from ranks import classifier, start, table, wrap
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, DistributedSampler


class Patience:
    best, waited = 1e9, 0

    def is_over(self, error):
        self.waited += 1
        if error < self.best:
            self.best, self.waited = error, 0
        return self.waited > 2


rank, world, device = start()
data, held_out = table(400), table(64, seed=1)
loader = DataLoader(data, 8, sampler=DistributedSampler(data))
validation = DataLoader(held_out, 8, sampler=DistributedSampler(held_out, shuffle=False))
model = wrap(classifier(), device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
patience, best = Patience(), 1e9
for epoch in range(12):
    loader.sampler.set_epoch(epoch)
    model.train()
    for features, labels in loader:
        optimizer.zero_grad()
        cross_entropy(model(features.to(device)), labels.to(device)).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        own = sum(cross_entropy(model(x.to(device)), y.to(device)) for x, y in validation) / len(validation)
    shared = own.clone()
    dist.all_reduce(shared, dist.ReduceOp.AVG)
    score = shared.item()
    if rank == 0 and score < best:
        best = score
        torch.save(model.module.state_dict(), "best.pt")
    if patience.is_over(shared.item()):
        break
