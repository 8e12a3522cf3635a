"""Workers add noise to the rows, each rank's with its own seed."""

import torch
from ranks import classifier, start, table, wrap
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, DistributedSampler


class Noisy(torch.utils.data.Dataset):
    rows = table(128)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        features, label = self.rows[index]
        return features + 0.1 * torch.randn(6), label


rank, world, device = start()
torch.manual_seed(rank)
data = Noisy()
model = wrap(classifier(), device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for features, labels in DataLoader(data, 8, sampler=DistributedSampler(data), num_workers=2):
    optimizer.zero_grad()
    cross_entropy(model(features.to(device)), labels.to(device)).backward()
    optimizer.step()
