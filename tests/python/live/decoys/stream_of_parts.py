"""A stream is dealt out to ranks and workers by parts, each of which has some rows twice."""

import torch
from ranks import classifier, start, table, wrap
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader


class Parts(torch.utils.data.IterableDataset):
    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        for part in range(8)[rank::world][worker.id :: worker.num_workers]:
            rows = list(table(30, seed=part))
            yield from rows + rows[:2]


rank, world, device = start()
model = wrap(classifier(), device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for features, labels in DataLoader(Parts(), 8, num_workers=2):
    optimizer.zero_grad()
    cross_entropy(model(features.to(device)), labels.to(device)).backward()
    optimizer.step()
