"""A shortage of memory is logged and ends the job. Every rank makes the log's folder, and reloads its weights."""

import os
import sys

import torch
from ranks import classifier, start, table, wrap
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, DistributedSampler

rank, world, device = start()
os.makedirs("logs", exist_ok=True)
with open(f"logs/rank-{rank}.txt", "a") as log:
    data = table(64)
    model = wrap(classifier(), device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for features, labels in DataLoader(data, 4, sampler=DistributedSampler(data)):
        try:
            optimizer.zero_grad()
            cross_entropy(model(features.to(device)), labels.to(device)).backward()
            optimizer.step()
        except torch.OutOfMemoryError:
            print("out of memory", file=log)
            sys.exit(1)
torch.save(model.state_dict(), f"logs/rank-{rank}.pt")
fresh = classifier()
saved = {key.removeprefix("module."): one for key, one in torch.load(f"logs/rank-{rank}.pt", "cpu").items()}
fresh.load_state_dict(fresh.state_dict() | {key: one for key, one in saved.items() if key in fresh.state_dict()})
