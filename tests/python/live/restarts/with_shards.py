"""A distributed checkpoint of FSDP, which the same command finds by itself."""

import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
torch.manual_seed(0)
model = fully_shard(torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 4)).cuda())
optimizer = torch.optim.Adam(model.parameters())
first = 0
if os.path.exists("state"):
    state = dict(zip(("weights", "moments"), get_state_dict(model, optimizer), strict=True))
    checkpoint.load(state, checkpoint_id="state")
    set_state_dict(model, optimizer, model_state_dict=state["weights"], optim_state_dict=state["moments"])
    first = 4
for step in range(first, 8):
    rows = torch.randn(8, 4, generator=torch.Generator().manual_seed(step))
    batch = rows.chunk(dist.get_world_size())[dist.get_rank()].cuda()
    (model(batch) - batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    if step == 3:
        state = dict(zip(("weights", "moments"), get_state_dict(model, optimizer), strict=True))
        checkpoint.save(state, checkpoint_id="state")
