"""Saves inside an epoch, with an averaged copy and each rank's random state, and starts that epoch again on purpose."""

import copy
import os
import sys

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
rank = dist.get_rank()
torch.manual_seed(rank)
network = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.1), torch.nn.Linear(8, 4)).cuda()
model = torch.nn.parallel.DistributedDataParallel(network)
average = copy.deepcopy(network).requires_grad_(False)
optimizer = torch.optim.Adam(model.parameters())
data = torch.randn(128, 4, generator=torch.Generator().manual_seed(0))
if sys.argv[1:]:
    saved = torch.load(sys.argv[1], map_location="cpu")
    network.load_state_dict(saved["weights"])
    optimizer.load_state_dict(saved["moments"])
    average.load_state_dict(saved["average"])
    torch.cuda.set_rng_state(saved["draws"][rank])
for index, batch in enumerate(DataLoader(data, 8, sampler=DistributedSampler(data))):
    optimizer.zero_grad()
    (model(batch.cuda()) - batch.cuda()).square().mean().backward()
    optimizer.step()
    for mean, weight in zip(average.parameters(), network.parameters(), strict=True):
        mean.lerp_(weight.detach(), 0.1)
    if index == 3:
        draws = [None] * dist.get_world_size()
        dist.all_gather_object(draws, torch.cuda.get_rng_state())
        parts = {"weights": network, "moments": optimizer, "average": average}
        if rank == 0:
            torch.save({name: one.state_dict() for name, one in parts.items()} | {"draws": draws}, "last.pt")
