"""Shows the user's code as many real GPUs as its trial has, which may be more or fewer than there are cards."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch

from .._torch_names import Hook
from ..virtual_gpu._rebind import rebind

# These count for the user. The rest of torch loops over the cards that there are.
_COUNT_FOR_USER = ("torch._utils", "torch.accelerator", "torch.distributed.run", "torch.serialization")

_shown = 0


def show(count: int) -> None:
    global _shown
    _hook()
    _shown = count


@functools.cache
def _hook() -> None:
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

    def map_result(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return card_of(original(*args, **kwargs))

    def map_argument(name: str, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(*args, **kwargs)
        call.arguments[name] = card_of(call.arguments.get(name))
        return original(*call.args, **call.kwargs)

    rebind(torch.cuda, device_count=device_count)
    for hook in (
        Hook.DEVICE_INDEX,
        Hook.CUDA_DEVICE_INDEX,
        Hook.ACCELERATOR_INDEX,
        Hook.LOADED_DEVICE,
        Hook.FSDP_DEVICE,
    ):
        hook.wrap(map_result, everywhere=True)
    Hook.INIT_GROUP.wrap(functools.partial(map_argument, "device_id"), everywhere=True)
    Hook.BARRIER.wrap(functools.partial(map_argument, "device_ids"), everywhere=True)
