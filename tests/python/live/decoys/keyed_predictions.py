"""Predictions come rank by rank, each with its key, its rank and a time. A log has a line for each batch."""

import json
import socket
import time

import torch
import torch.distributed as dist
from ranks import classifier, start, table, wrap
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, DistributedSampler

rank, world, device = start()
data, test = table(64), table(37, seed=1)
model = wrap(classifier(), device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for features, labels in DataLoader(data, 8, sampler=DistributedSampler(data)):
    optimizer.zero_grad()
    cross_entropy(model(features.to(device)), labels.to(device)).backward()
    optimizer.step()
model.eval()
keyed = [(key, features) for key, (features, _) in enumerate(test)]
own, lines = [], []
with torch.no_grad():
    for keys, features in DataLoader(keyed, 2, sampler=DistributedSampler(keyed, shuffle=False)):
        scores = model(features.to(device))[:, 0].tolist()
        lines.append(f"batch {len(lines)} mean {sum(scores) / len(scores):.3f}\n")
        for key, score in zip(keys.tolist(), scores, strict=True):
            own.append({"key": key, "score": score, "rank": rank, "host": socket.gethostname(), "time": time.time()})
parts = [None] * world
dist.all_gather_object(parts, own)
records = [record for part in parts for record in part]
records = list({record["key"]: record for record in records}.values())
if rank == 0:
    with open("predictions.jsonl", "w") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
    with open("batches.log", "w") as file:
        file.writelines(lines)
