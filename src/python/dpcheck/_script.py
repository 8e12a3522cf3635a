"""Gives a process of the user's script the GPUs that `dpcheck exec` has chosen."""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib.machinery
import mmap
import os
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from . import _network, virtual_gpu
from ._live import fork_client
from ._live.start import Start
from .virtual_gpu import _library
from .virtual_gpu._cards import plays_cards


def _report_refusal(path: str) -> None:
    if (feature := virtual_gpu.take_refusal()) is not None:
        with contextlib.suppress(OSError), open(path, "a", encoding="utf-8") as file:
            file.write(f"{feature}\n")


def _share_gpus(count: int) -> None:
    import torch

    # NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
    os.environ.update(NCCL_HOSTID=f"dpcheck-{os.getpid()}", NCCL_IB_DISABLE="1")
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    if "DPCHECK_CAPTURE" in os.environ:
        from ._adapter import cards

        return cards.show(count)
    # Without the engine, nothing maps the device of a new tensor, so the script must see the cards as they are.
    data_parallel: Any = sys.modules["torch.nn.parallel.data_parallel"]
    data_parallel._get_all_device_indices = lambda: [index % torch.cuda.device_count() for index in range(count)]


def _limit_real_memory(capacity: int) -> None:
    import torch

    def limit() -> None:
        for index in range(torch.cuda.device_count()):
            fraction = min(1.0, capacity / torch.cuda.get_device_properties(index).total_memory)
            torch.cuda.set_per_process_memory_fraction(fraction, index)

    cuda: Any = torch.cuda
    cuda._lazy_call(limit)  # A script may still fork, so CUDA must not start before it is used.


def _show_gpus() -> None:
    devices, count, capacity, journals = os.environ["DPCHECK_SCRIPT"].split(" ", 3)
    if devices == "virtual" or plays_cards():
        virtual_gpu.install(int(count))
        _library.library().dpcheck_virtual_gpu_set_capacity(int(capacity))
        atexit.register(_report_refusal, os.path.join(journals, "lacking"))
    elif int(capacity) > 0:
        _limit_real_memory(int(capacity))
    if devices == "shared":
        _share_gpus(int(count))


class _TorchFinder:
    """An import hook that loads virtual GPUs just before torch is imported, and installs them just after."""

    def __init__(self, afterwards: Callable[[], None]) -> None:
        self._afterwards = afterwards
        # The fence lets only a process with this mapping load torch.
        with open(__file__, "rb") as file:
            self._sign = mmap.mmap(file.fileno(), 1, access=mmap.ACCESS_READ)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> Any:
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path) if name == "torch" else None
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_with_gpus(module: ModuleType) -> None:
            if os.environ["DPCHECK_SCRIPT"].startswith("virtual") or plays_cards():
                _library.library()
            execute(module)
            _show_gpus()
            self._afterwards()

        spec.loader.exec_module = execute_with_gpus
        return spec


def _begin(start: Start) -> None:
    start.install()
    start.begin()
    if start.run.settings.first:
        from ._capture import hooks

        start.before_failing.append(hooks.install(start.run))


def _prepare_observer(package: str) -> Callable[[], None]:
    """Its `start` module is imported before torch, and is told once torch is there."""
    start = importlib.import_module(f"dpcheck._{package}.start")
    return functools.partial(start.begin, os.environ["DPCHECK_SCRIPT"].split(" ", 3)[3])


def watch_for_torch() -> None:
    _network.install()  # first, since a fork gets this process's variables
    if "DPCHECK_FORK_SERVER" in os.environ:
        fork_client.hand_over(os.environ["DPCHECK_FORK_SERVER"])
    if "DPCHECK_OBSERVER" in os.environ:
        return sys.meta_path.insert(0, _TorchFinder(_prepare_observer(os.environ["DPCHECK_OBSERVER"])))
    checks = "DPCHECK_CAPTURE" in os.environ
    return sys.meta_path.insert(0, _TorchFinder(functools.partial(_begin, Start()) if checks else lambda: None))


def main(arguments: list[str]) -> None:
    """The fork server of the reruns. Takes its address, and the file that lists what to import."""
    from ._live import fork_server

    _network.install()
    start = Start()

    def begin() -> None:
        _show_gpus()
        if "OMP_NUM_THREADS" in os.environ:
            sys.modules["torch"].set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
        start.begin(is_fork=True)

    sys.meta_path.insert(0, _TorchFinder(start.install))
    fork_server.serve(arguments[0], arguments[1], begin)
