"""The default process group."""

from __future__ import annotations

import datetime
from typing import Any

import torch.distributed as dist


def join(store: dist.Store, rank: int, size: int) -> None:
    # A group of one also serves the run on the CPU. Ranks get NCCL alone, as they do in training.
    backend = "cpu:gloo,cuda:nccl" if size == 1 else "nccl"
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=datetime.timedelta(hours=24))
    # Code that asks for the backend, as the differentiable collectives do, must take the same path as on the ranks.
    known = dist.distributed_c10d._world.pg_map
    known[world()] = (dist.Backend.NCCL, known[world()][1])


def leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def world() -> Any:
    return dist.group.WORLD
