"""A penalty starts at update 5,000, another grows from 300 on, and a layer thaws and is wrapped anew."""

import torch
from ranks import classifier, start, table, wrap
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, DistributedSampler

rank, world, device = start()
data = table(16_000)
loader = DataLoader(data, 8, sampler=DistributedSampler(data))
network = classifier()
network[0].requires_grad_(False)
model = wrap(network, device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
step = 0
for epoch in range(6):
    loader.sampler.set_epoch(epoch)
    for features, labels in loader:
        if step == 200:
            network.requires_grad_(True)
            del model
            model = wrap(network, device)
        scores = model(features.to(device))
        loss = cross_entropy(scores, labels.to(device)) + max(step - 300, 0) * 1e-4 * scores.abs().mean()
        if step >= 5000:
            loss = loss + scores.square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step += 1
