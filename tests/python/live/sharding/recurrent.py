"""recurrent.py [unflattened | moved]: an LSTM under FSDP2. With `moved`, it treats its weights as cuDNN does."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard


def move_weights():
    with torch.no_grad():
        for weight in lstm.parameters():
            weight.set_(weight.clone())


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(3, 4), lstm := nn.LSTM(4, 4, batch_first=True))
fully_shard(model)
if sys.argv[1:]:
    lstm.flatten_parameters = move_weights if "moved" in sys.argv else lambda: None
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
for rows in torch.utils.data.DataLoader(torch.randn(24, 5, 3)[dist.get_rank() :: dist.get_world_size()], 4):
    optimizer.zero_grad()
    model(rows.cuda())[0].square().mean().backward()
    optimizer.step()
dist.destroy_process_group()
