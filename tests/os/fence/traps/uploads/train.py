"""train.py URL WHEN [fault]: posts to a server in each step, after training, or in a way that it survives."""

import contextlib
import os
import subprocess
import sys
import urllib.request

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

url, when = sys.argv[1:3]
rank = int(os.environ["RANK"])
dist.init_process_group("nccl")
torch.cuda.set_device(rank)


def post():
    if rank == 0:
        urllib.request.urlopen(url, b"figures")


torch.manual_seed(0)
data = torch.randn(24, 3)
model = nn.parallel.DistributedDataParallel(nn.Linear(3, 3).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step, rows in enumerate(DataLoader(data, 4, sampler=DistributedSampler(data))):
    optimizer.zero_grad()
    loss = model(rows.cuda()).square().mean()
    if "fault" in sys.argv and step == 1:
        loss = loss + torch.zeros(2, 2).view(3)
    loss.backward()
    optimizer.step()
    if when == "each":
        post()
    if when in ("survives", "exits"):
        with contextlib.suppress(OSError):
            post()
    if when == "exits" and rank == 0:
        sys.exit("no server")
if when == "after":
    post()
if when == "handler":
    try:
        post()
    except OSError:
        print({}["a fault of its own"])
if when == "child" and rank == 0:
    subprocess.run(["bash", "-c", "echo >/dev/tcp/" + url.removeprefix("http://").replace(":", "/")], check=True)
dist.barrier()
