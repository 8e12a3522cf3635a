"""recurrent.py LAYER [unflattened]: an LSTM or a GRU under FSDP2."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(3, 4), rnn := getattr(nn, sys.argv[1])(4, 4, batch_first=True))
fully_shard(model)
if "unflattened" in sys.argv:
    rnn.flatten_parameters = lambda: None
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
for rows in torch.utils.data.DataLoader(torch.randn(24, 5, 3)[dist.get_rank() :: dist.get_world_size()], 4):
    optimizer.zero_grad()
    model(rows.cuda())[0].square().mean().backward()
    optimizer.step()
dist.destroy_process_group()
