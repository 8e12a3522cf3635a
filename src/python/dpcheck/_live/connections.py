"""Gloo's threads and sockets do not survive a fork, so the forks of all ranks connect their groups again."""

from __future__ import annotations

import ctypes
import os
from typing import Any

import torch.distributed as dist

from .run import Run


def _backends(group: Any) -> list[Any]:
    found = [group._get_backend(device) for device in sorted(group._device_types, key=str)]
    return list({id(one): one for one in found}.values())


def _name(group: Any) -> str:
    return f"{group.group_name} {dist.get_process_group_ranks(group)}"


def describe() -> list[tuple[str, int]] | None:
    """How far each group has come, and its size. Nothing if one cannot be connected again."""
    described = []
    for group in dist.distributed_c10d._world.pg_map:
        backends = _backends(group)
        if not all(isinstance(one, dist.ProcessGroupGloo) for one in backends):
            return None
        counts = [one._get_sequence_number_for_group() for one in backends]
        described.append((f"{_name(group)} {counts}", group.size()))
    return described


def renew(run: Run, folder: str) -> None:
    c10d: Any = dist
    groups = c10d.distributed_c10d._world.pg_map
    for group, (kind, old_store) in list(groups.items()):
        store = c10d.PrefixStore(_name(group), c10d.FileStore(os.path.join(folder, "store")))
        pairs = []
        for place, old in enumerate(_backends(group)):
            own = c10d.PrefixStore(str(place), store)
            pairs.append((old, c10d.ProcessGroupGloo(own, group.rank(), group.size(), old.options._timeout)))
        # Their destructors would wait for the threads that are gone.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object([old_store, group.get_group_store(), *(old for old, _ in pairs)]))
        name = group.group_name  # which the backends hold
        run.native.renew_group(group, store, pairs)
        group._set_group_name(name)
        groups[group] = kind, store
    if groups:
        run.engine.join("resumed.board", run.rank, run.world, False)
