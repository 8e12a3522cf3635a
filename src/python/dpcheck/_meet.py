"""Tells torchrun's other ranks how to reach rank 0, through torchrun's own store."""

from __future__ import annotations

import datetime
import os


def main(_: list[str]) -> None:
    import torch.distributed as dist

    store, rank, world = next(dist.rendezvous("env://", timeout=datetime.timedelta(minutes=10)))
    # One launch may run dpcheck several times, and the store outlives each.
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT")
    key = f"dpcheck/{attempt}/{store.add(f'dpcheck/{attempt}/rank{rank}', 1)}"
    if rank == 0:
        store.set(key, os.environ["DPCHECK_NOTICE"])
    print("notice:", store.get(key).decode(), flush=True)
    store.set(f"{key}/read{rank}", "")
    if rank == 0:  # it may be serving the store itself
        store.wait([f"{key}/read{other}" for other in range(world)])
    os._exit(0)
