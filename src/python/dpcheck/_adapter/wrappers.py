"""PyTorch's own wrapper for each strategy."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

WRAPPERS = (nn.DataParallel, DistributedDataParallel)


def holds_wrapper(module: nn.Module) -> bool:
    """Then the model to check lies inside it."""
    return any(
        isinstance(part, WRAPPERS)
        or "data_parallel" in getattr(getattr(type(part).forward, "__code__", None), "co_names", ())
        for part in module.modules()
        if not isinstance(part, torch.jit.ScriptModule)
    )


# By the strategy's name. Each takes the module, the GPUs' indices and the batch axis.
DEFAULT_WRAP: dict[str, Callable[[nn.Module, list[int], int], nn.Module]] = {
    "dp": lambda module, devices, axis: nn.DataParallel(module, devices, dim=axis),
    "ddp": lambda module, devices, _: DistributedDataParallel(module, devices),
}
