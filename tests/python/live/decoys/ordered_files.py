"""Files that no collective orders, and that are safe: a lock, an appended log, and a rename that readers await."""

import fcntl
import json
import os
import time

import torch
from ranks import classifier, start, table, wrap
from torch.utils.data import DataLoader, DistributedSampler

rank, world, device = start()
with open("cache.lock", "w") as lock:
    fcntl.flock(lock, fcntl.LOCK_EX)
    if not os.path.exists("cache.pt"):
        torch.save(table(32).tensors, "cache.pt")
    data = torch.utils.data.TensorDataset(*torch.load("cache.pt"))

sampler = DistributedSampler(data)
model = wrap(classifier(), device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for epoch in range(2):
    sampler.set_epoch(epoch)
    for features, labels in DataLoader(data, 4, sampler=sampler):
        loss = torch.nn.functional.cross_entropy(model(features.to(device)), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with open("log.jsonl", "a") as log:
        print(json.dumps({"rank": rank, "loss": loss.item()}), file=log)
if rank == 0:
    torch.save(model.module.state_dict(), "model.draft")
    os.rename("model.draft", "model.pt")
    torch.save(optimizer.state_dict(), "optimizer.pt")
    open("done", "w").close()
while not os.path.exists("done"):
    time.sleep(0.05)
model.module.load_state_dict(torch.load("model.pt", map_location=device))
optimizer.load_state_dict(torch.load("optimizer.pt", map_location=device))
