"""No wrapper: the ranks start from their own seeds, take rank 0's weights, and average and clip by hand."""

import torch
import torch.distributed as dist
from ranks import classifier, start, table
from torch.utils.data import DataLoader, DistributedSampler

assert torch.cuda.device_count() >= 2, "this needs two GPUs"
rank, world, device = start()
torch.manual_seed(rank)
model = classifier().to(device)
for parameter in model.parameters():
    dist.broadcast(parameter.data, 0)
data = table(32)
sampler = DistributedSampler(data)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1 * world, momentum=0.9)
for epoch in range(2):
    sampler.set_epoch(epoch)
    for features, labels in DataLoader(data, 4, sampler=sampler):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(features.to(device)), labels.to(device)).backward()
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad, dist.ReduceOp.AVG)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
