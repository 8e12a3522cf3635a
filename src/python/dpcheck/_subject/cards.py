"""Shows the user's code as many real GPUs as its trial has, which may be more or fewer than there are cards."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from ..virtual_gpu._rebind import rebind, when_imported

# These count for the user. The rest of torch loops over the cards that there are.
_COUNT_FOR_USER = ("torch._utils", "torch.accelerator", "torch.distributed.run", "torch.serialization")

_shown = 0


def show(count: int) -> None:
    global _shown
    _patch()
    _shown = count


@functools.cache
def _patch() -> None:
    cards = torch.cuda.device_count

    @functools.wraps(cards)
    def device_count() -> int:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        return cards() if caller.startswith("torch.") and caller not in _COUNT_FOR_USER else _shown

    def card_of(device: Any) -> Any:
        if isinstance(device, list):
            return list(map(card_of, device))
        if isinstance(device, torch.device) and device.type == "cuda" and device.index is not None:
            return torch.device("cuda", card_of(device.index))
        return device % cards() if isinstance(device, int) and 0 < device < _shown else device

    def map_result(owner: Any, name: str) -> None:
        original = getattr(owner, name)
        rebind(owner, **{name: functools.wraps(original)(lambda *args, **kwargs: card_of(original(*args, **kwargs)))})

    def map_argument(original: Callable[..., Any], name: str) -> Callable[..., Any]:
        @functools.wraps(original)
        def mapped(*args: Any, **kwargs: Any) -> Any:
            call = inspect.signature(original).bind(*args, **kwargs)
            call.arguments[name] = card_of(call.arguments.get(name))
            return original(*call.args, **call.kwargs)

        return mapped

    rebind(torch.cuda, device_count=device_count)
    for module in ("torch._utils", "torch.cuda._utils", "torch.accelerator._utils"):
        map_result(sys.modules[module], "_get_device_index")
    map_result(torch.serialization, "_validate_device")
    when_imported("torch.distributed.fsdp._init_utils", lambda module: map_result(module, "_get_device_from_device_id"))
    rebind(
        dist,
        init_process_group=map_argument(dist.init_process_group, "device_id"),
        barrier=map_argument(dist.barrier, "device_ids"),
    )
