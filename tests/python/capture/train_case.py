"""train_case.py CASE.py dp|ddp: an ordinary training loop around the model, batches and step of a scenario file."""

import importlib
import inspect
import os
import random
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

EPOCHS = 5


def seed():
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)


def tensors_in(value):
    if torch.is_tensor(value):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    return [tensor for item in value for tensor in tensors_in(item)] if isinstance(value, list | tuple) else []


def equal_share(batch, rank, world, axis):
    rows = next(tensor.size(axis) for tensor in tensors_in(batch) if tensor.dim() > axis)
    share = rows // world

    def cut(value):
        if torch.is_tensor(value):
            own_axis = min(axis, value.dim() - 1)  # labels and lengths have no time axis
            per_row = value.dim() > 0 and value.size(own_axis) == rows
            return value.narrow(own_axis, rank * share, share).clone() if per_row else value
        if isinstance(value, dict):
            return {key: cut(item) for key, item in value.items()}
        if isinstance(value, list) and value is not batch and len(value) == rows:
            return value[rank * share : (rank + 1) * share]
        if isinstance(value, list | tuple):
            items = [cut(item) for item in value]
            return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
        return value

    return cut(batch)


def own_batch(case, batch, rank, world):
    collate = getattr(case, "collate", None)
    if collate and not hasattr(case, "shard"):
        share = len(batch) // world
        return collate(batch[rank * share : (rank + 1) * share])
    if collate:
        batch = collate(batch)
    if world == 1:
        return batch
    if hasattr(case, "shard"):
        return case.shard(batch, rank, world)
    return equal_share(batch, rank, world, getattr(case, "batch_dim", 0))


def wrap(case, model, strategy, device):
    devices = [device.index] if strategy == "ddp" else list(range(torch.cuda.device_count()))
    if hasattr(case, "wrap"):
        return case.wrap(model, strategy, devices)
    wrapper = nn.parallel.DistributedDataParallel if strategy == "ddp" else nn.DataParallel
    return wrapper(model, devices, dim=getattr(case, "batch_dim", 0))


def main(path, strategy):
    sys.path.insert(0, str(Path(path).resolve().parent))
    case = importlib.import_module(Path(path).stem)
    rank, world, device = 0, 1, torch.device("cuda", 0)
    if strategy == "ddp":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
        dist.init_process_group("nccl")
        rank, world = dist.get_rank(), dist.get_world_size()

    seed()
    batches = [own_batch(case, batch, rank, world) for batch in case.batches()]
    seed()
    model = case.model(device) if inspect.signature(case.model).parameters else case.model()
    model = wrap(case, model.to(device), strategy, device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    carried = [{}] if len(inspect.signature(case.step).parameters) > 3 else []

    for epoch in range(EPOCHS):
        for batch in batches:
            optimizer.zero_grad()
            loss = case.step(model, batch, device, *carried)
            if torch.is_tensor(loss) and loss.requires_grad:
                loss.backward()
            optimizer.step()
        if rank == 0:
            print(f"epoch {epoch} done")
    if strategy == "ddp":
        dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
