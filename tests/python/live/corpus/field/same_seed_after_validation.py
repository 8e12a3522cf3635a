"""All ranks share a seed and so train on the same batches; rank 0's validation batch puts them one step apart."""

import os

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("nccl")
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.manual_seed(1337)
text = torch.randint(64, (4000,))
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Embedding(64, 16), nn.Linear(16, 64)).cuda())
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)


def loss_on_random_rows(net):
    rows = torch.stack([text[i : i + 9] for i in torch.randint(len(text) - 9, (4,))]).cuda()
    return nn.functional.cross_entropy(net(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten())


for step in range(40):
    if step % 20 == 0 and dist.get_rank() == 0:
        with torch.no_grad():
            print("validation", loss_on_random_rows(model.module).item())
    optimizer.zero_grad()
    loss_on_random_rows(model).backward()
    optimizer.step()
dist.destroy_process_group()
