"""Devices, their memory statistics and their generators, as torch.cuda presents them."""

from __future__ import annotations

import dataclasses
import uuid
from collections.abc import Sequence
from typing import Any

import torch

from ._library import MAX_DEVICES, library

_was_chosen = False


def count() -> int:
    return int(library().dpcheck_virtual_gpu_count())


def current() -> int:
    return int(library().dpcheck_virtual_gpu_current_device())


def select(index: int) -> None:
    if not library().dpcheck_virtual_gpu_set_current_device(index):
        raise torch.AcceleratorError("CUDA error: invalid device ordinal")


def choose(index: int) -> None:
    """As `set_device`."""
    global _was_chosen
    _was_chosen = True
    select(index)


def has_started() -> bool:
    """Whether real CUDA, which starts at its first use, would have by now."""
    return _was_chosen or current() != 0 or any(map(library().dpcheck_virtual_gpu_peak_bytes, range(count())))


def exchange(index: int) -> int:
    if index < 0:
        return -1
    previous = current()
    select(index)
    return previous


def index_of(device: torch.device | str | int | None) -> int:
    index = torch.device(device).index if isinstance(device, str | torch.device) else device
    return current() if index is None or index < 0 else index


@dataclasses.dataclass(frozen=True)
class Properties:
    """The properties of an Ampere card, the oldest kind with bfloat16 and TF32."""

    uuid: uuid.UUID
    pci_bus_id: int
    total_memory: int
    name: str = "dpcheck virtual GPU"
    gcnArchName: str = "dpcheck virtual GPU"
    major: int = 8
    minor: int = 0
    multi_processor_count: int = 108
    max_threads_per_multi_processor: int = 2048
    max_threads_per_block: int = 1024
    regs_per_multiprocessor: int = 65536
    shared_memory_per_block: int = 48 << 10
    shared_memory_per_block_optin: int = 163 << 10
    shared_memory_per_multiprocessor: int = 164 << 10
    L2_cache_size: int = 40 << 20
    warp_size: int = 32
    clock_rate: int = 1_410_000
    memory_clock_rate: int = 1_593_000
    memory_bus_width: int = 5120
    is_integrated: int = 0
    is_multi_gpu_board: int = 0
    pci_device_id: int = 0
    pci_domain_id: int = 0


def properties(index: int) -> Properties:
    return Properties(uuid.UUID(int=index + 1), index, library().dpcheck_virtual_gpu_total_bytes())


def free_and_total(device: torch.device | str | int | None = None) -> tuple[int, int]:
    total = library().dpcheck_virtual_gpu_total_bytes()
    return max(total - library().dpcheck_virtual_gpu_allocated_bytes(index_of(device)), 0), total


def reset_peak(index: int) -> None:
    library().dpcheck_virtual_gpu_reset_peak(index)


def memory_statistics(index: int) -> dict[str, Any]:
    """In the caching allocator's form. Nothing is cached, and only current and peak bytes are counted."""
    unused = dict.fromkeys(("current", "peak", "allocated", "freed"), 0)
    used = unused | {
        "current": library().dpcheck_virtual_gpu_allocated_bytes(index),
        "peak": library().dpcheck_virtual_gpu_peak_bytes(index),
    }
    counted = ("allocated_bytes", "reserved_bytes", "active_bytes", "requested_bytes")
    others = ("allocation", "segment", "active", "inactive_split", "inactive_split_bytes")
    events = ("num_alloc_retries", "num_ooms", "num_sync_all_streams", "num_device_alloc", "num_device_free")
    return {
        **{name: {"all": used, "small_pool": unused, "large_pool": used} for name in counted},
        **{name: {"all": unused, "small_pool": unused, "large_pool": unused} for name in others},
        **dict.fromkeys(("oversize_allocations", "oversize_segments"), unused),
        **dict.fromkeys(events, 0),
        "max_split_size": -1,
    }


class DefaultGenerators(Sequence[torch.Generator]):
    """One for each device, however many there are at the moment."""

    def __init__(self) -> None:
        self._all = tuple(torch.ops.dpcheck_virtual_gpu.default_generator(index) for index in range(MAX_DEVICES))

    def __len__(self) -> int:
        return count()

    def __getitem__(self, index: Any) -> Any:
        return self._all[: count()][index]
