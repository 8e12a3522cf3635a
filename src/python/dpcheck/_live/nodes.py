"""Where a launcher or a framework inside the script holds the counts of nodes and GPUs: see Note [Nodes]."""

from __future__ import annotations

import functools
import os
import re
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .._schema import NodesEntry
from .._torch_names import DeepSpeedHook, Hook
from ..virtual_gpu._rebind import around, when_imported
from .observer import Observer
from .run import Run

_LIGHTNING = {
    "lightning.pytorch.trainer.connectors.accelerator_connector": "_AcceleratorConnector",
    "pytorch_lightning.trainer.connectors.accelerator_connector": "_AcceleratorConnector",
    "lightning.fabric.connector": "_Connector",
    "lightning_fabric.connector": "_Connector",
}
_TIME_TO_MEET = 600


def own_node() -> int:
    return int(os.getenv("DPCHECK_NODE", "0"))


def is_private(path: str) -> bool:
    """As FenceLayout has it."""
    is_temporary = path.startswith(("/tmp/", "/dev/shm/"))
    return is_temporary and not (
        os.getcwd().startswith(("/tmp", "/dev/shm")) and Path(path).is_relative_to(os.getcwd())
    )


def _ask(run: Run | Observer, nodes: int, gpus: int) -> None:
    """Returns only if the script has all that it wants, or will get no more."""
    lacks_nodes = run.settings.finds_nodes and nodes > run.settings.nodes
    if lacks_nodes or (run.settings.finds_gpus and gpus > torch.cuda.device_count()):
        run.note(NodesEntry(nodes=nodes, gpus=gpus))
        run.journal.stop()


def _launch(run: Run | Observer, original: Callable[..., Any], config: Any, *args: Any, **kwargs: Any) -> Any:
    """torchrun's agent, which Accelerate uses too."""
    if not run.active:
        return original(config, *args, **kwargs)
    _ask(run, config.min_nodes, config.nproc_per_node)
    nodes = run.settings.nodes
    if run.settings.reference_ranks:
        config.nproc_per_node = run.settings.reference_ranks // nodes
    if nodes > 1 or config.max_nodes > 1:
        config.min_nodes = config.max_nodes = nodes
        config.rdzv_backend, config.rdzv_endpoint = "static", os.environ["DPCHECK_MEETING"]
        config.rdzv_configs, config.run_id = {"rank": own_node(), "timeout": _TIME_TO_MEET}, "none"
        config.local_addr = config.local_addr if run.settings.has_other_hosts else "127.0.0.1"
    return original(config, *args, **kwargs)


def _parse_deepspeeds_options(run: Run | Observer, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    options = original(*args, **kwargs)
    if not run.active:
        return options
    hosts = sys.modules["deepspeed.launcher.runner"].fetch_hostfile.__wrapped__(options.hostfile) or {}
    named = [int(one) + 1 for one in re.findall(r"[:,](\d+)", options.include)]
    gpus = options.num_gpus if options.num_gpus > 0 else max(named or hosts.values(), default=0)
    _ask(run, options.num_nodes if options.num_nodes > 0 else len(hosts), gpus)
    nodes = run.settings.nodes
    if run.settings.reference_ranks or nodes > 1 or hosts:
        options.num_gpus = run.settings.reference_ranks // nodes or min(gpus, torch.cuda.device_count()) or -1
        options.num_nodes, options.include, options.exclude = -1, "", ""
    if nodes > 1:
        options.master_addr, _, options.master_port = os.environ["DPCHECK_MEETING"].rpartition(":")
        options.no_ssh, options.node_rank = True, own_node()
    return options


def _list_deepspeeds_hosts(run: Run | Observer, original: Callable[[str], Any], path: str) -> Any:
    """Each node starts its own ranks, so no host of the file is reached."""
    if not run.active:
        return original(path)
    nodes = run.settings.nodes
    return {f"node{node}": torch.cuda.device_count() for node in range(nodes)} if nodes > 1 else None


def _connect(run: Run | Observer, original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    if run.active:
        devices = kwargs.get("devices")
        _ask(run, kwargs.get("num_nodes", 1), devices if isinstance(devices, int) else 0)
    if run.active and run.settings.reference_ranks:
        kwargs.update(devices=run.settings.reference_ranks // run.settings.nodes, num_nodes=run.settings.nodes)
    original(*args, **kwargs)


def _play_host_name() -> None:
    """A played node's name is this host's with a mark, and leads to this host."""

    def mark() -> str:
        return os.getenv("DPCHECK_HOST_MARK", "")

    def describe(original: Callable[[], os.uname_result]) -> os.uname_result:
        system, name, *rest = original()
        return os.uname_result((system, name + mark(), *rest))

    def look_up(original: Callable[..., Any], host: Any, *args: Any, **kwargs: Any) -> Any:
        return original(host.removesuffix(mark()) if isinstance(host, str) else host, *args, **kwargs)

    around(os, "uname", describe)
    around(socket, "gethostname", lambda original: original() + mark())
    around(socket, "gethostbyname", look_up)


def install(run: Run | Observer) -> None:
    Hook.LAUNCH.wrap(functools.partial(_launch, run))
    DeepSpeedHook.LAUNCHER_OPTIONS.wrap(functools.partial(_parse_deepspeeds_options, run))
    DeepSpeedHook.LAUNCHER_HOSTS.wrap(functools.partial(_list_deepspeeds_hosts, run))
    for module, name in _LIGHTNING.items():
        hook = functools.partial(_connect, run)
        when_imported(module, lambda found, name=name, hook=hook: around(getattr(found, name), "__init__", hook))  # type: ignore[misc]
    if "DPCHECK_HOST_MARK" in os.environ:
        _play_host_name()
