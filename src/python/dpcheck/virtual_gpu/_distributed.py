"""The "nccl" backend, served by Gloo. torch's own code still sets up the group, so it is named and routed as NCCL's."""

from __future__ import annotations

import datetime
import functools
import inspect
import ipaddress
import os
import socket
import types
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store, TCPStore
from torch.distributed.device_mesh import DeviceMesh

from . import _devices


class _AnyGloo(type):
    def __instancecheck__(cls, backend: object) -> bool:
        return isinstance(backend, dist.ProcessGroupGloo)


class ProcessGroupNCCL(metaclass=_AnyGloo):
    """Constructing one gives a Gloo backend."""

    class Options:
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            self.is_high_priority_stream = is_high_priority_stream
            self.config = types.SimpleNamespace()
            self._timeout = datetime.timedelta(minutes=10)

    def __new__(cls, store: Store, rank: int, size: int, options: Options | None = None, *_: Any) -> Any:
        gloo: Any = dist.ProcessGroupGloo
        return gloo(store, rank, size, timeout=(options or cls.Options())._timeout)


def _on_one_host(store: Store, rank: int, size: int) -> bool:
    store, host = PrefixStore("dpcheck/host", store), socket.gethostname()
    store.set(str(rank), host)
    return all(store.get(str(peer)).decode() == host for peer in range(size))


def adapt_group_constructor(new_group: Callable[..., Any]) -> Callable[..., Any]:
    """Names the default backend, and keeps Gloo on loopback when every rank is on this host."""
    signature = inspect.signature(new_group)

    @functools.wraps(new_group)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        given = call.arguments
        backends = dist.BackendConfig(given["backend"]).get_device_backend_map()
        if given["backend"] == dist.Backend.UNDEFINED and backends == {"cuda": "nccl"}:
            given["backend"] = dist.Backend.NCCL
        is_world = not given["global_ranks_in_group"]
        uses_gloo = not {"nccl", "gloo"}.isdisjoint(backends.values())
        # Every rank takes part, even one whose interface is already set: the others wait for its answer.
        if is_world and uses_gloo and _on_one_host(given["store"], given["group_rank"], given["group_size"]):
            # Gloo reads it in C++. `os.environ` stays as it is, since test suites check that for leaks.
            os.putenv("GLOO_SOCKET_IFNAME", os.getenv("GLOO_SOCKET_IFNAME", "lo"))
        return new_group(*call.args, **call.kwargs)

    return wrapper


def split_group(
    parent_pg: Any = None, split_ranks: Any = None, timeout: Any = None, *_: Any, group_desc: Any = None, **__: Any
) -> Any:
    """NCCL splits a communicator. Gloo makes each part anew."""
    parent = parent_pg or dist.group.WORLD
    members = dist.get_process_group_ranks(parent)
    alone = parent is not dist.group.WORLD  # the world's other ranks do not call this
    own = None
    for part in split_ranks:
        ranks = [members[place] for place in part]
        group = dist.new_group(ranks, timeout, use_local_synchronization=alone, group_desc=group_desc)
        own = group if dist.get_rank() in ranks else own
    return own


class _GroupedWork(dist.Work):
    """Collectives have ended when they return, so only sends and receives are left to wait for."""

    def __init__(self) -> None:
        super().__init__()
        self.transfers: list[Any] = []

    def wait(self, *_: Any, **__: Any) -> bool:
        return all(transfer.wait() for transfer in self.transfers)


def install_grouped_calls() -> None:
    group_class: Any = dist.ProcessGroup
    opened: dict[Any, _GroupedWork] = {}
    to_self: dict[str, list[torch.Tensor]] = {"send": [], "recv": []}  # Gloo has no link from a rank to itself

    def kept(name: str) -> Callable[..., Any]:
        transfer = getattr(group_class, name)

        def call(group: Any, *args: Any, **kwargs: Any) -> Any:
            if args[1:2] == (group.rank(),):
                to_self[name] += args[0]
                while all(to_self.values()):
                    sent, received = (waiting.pop(0).detach() for waiting in to_self.values())
                    received.copy_(sent.view_as(received))
                return _GroupedWork()
            work = transfer(group, *args, **kwargs)
            if group in opened:
                opened[group].transfers.append(work)
            return work

        return call

    group_class._start_coalescing = lambda group, *_: opened.update({group: _GroupedWork()})
    group_class._end_coalescing = lambda group, *_: opened.pop(group)
    group_class.send, group_class.recv = kept("send"), kept("recv")


def hash_tensors(tensors: list[torch.Tensor]) -> int:
    """What TORCH_DISTRIBUTED_DEBUG=DETAIL logs of a pickled object. torch's own calls the driver."""
    return hash(tuple(tuple(tensor.flatten().tolist()) for tensor in tensors))


def name_profiled_calls(parse: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """An event does not say which group it belongs to, so they stay Gloo's if the script has a Gloo group."""
    events = parse(*args, **kwargs)
    if not any("gloo" in backend for backend, _ in dist.distributed_c10d._world.pg_map.values()):
        for event in events:
            if event.name.startswith("gloo:"):
                event.name = event.trace_name = event.name.replace("gloo", "nccl", 1)
    return events


def let_meshes_choose_devices() -> None:
    """A mesh picks the rank's GPU if CUDA has not started. Virtual GPUs always say that it has."""
    set_up = DeviceMesh._setup_world_group_and_device

    def set_up_and_choose(mesh: DeviceMesh) -> Any:
        world = set_up(mesh)
        if mesh.device_type == "cuda" and not _devices.has_started():
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", dist.get_rank() % _devices.count())))
        return world

    DeviceMesh._setup_world_group_and_device = set_up_and_choose  # type: ignore[assignment]


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.IPv4Address(host).is_loopback
    except ValueError:
        return host == "localhost"


def rendezvous_store(*args: Any, **kwargs: Any) -> Store:
    """A TCPStore whose server listens only on loopback if that is its address. torch's listens on every interface."""
    named = dict(zip(("host_name", "port", "world_size", "is_master", "timeout"), args, strict=False)) | kwargs
    if named.get("is_master") and _is_loopback(named["host_name"]) and named.get("master_listen_fd") is None:
        try:
            listener = socket.create_server((named["host_name"], named["port"]))
        except OSError:
            pass  # The port may be held by an earlier store of this process, which torch then shares.
        else:
            named["master_listen_fd"] = listener.detach()
    return TCPStore(**named)
