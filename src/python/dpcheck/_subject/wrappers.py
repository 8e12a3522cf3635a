"""PyTorch's own wrapper for each strategy."""

from __future__ import annotations

from collections.abc import Callable

from torch import nn
from torch.nn.parallel import DistributedDataParallel

WRAPPERS = (nn.DataParallel, DistributedDataParallel)

# By the strategy's name. Each takes the module, the GPUs' indices and the batch axis.
DEFAULT_WRAP: dict[str, Callable[[nn.Module, list[int], int], nn.Module]] = {
    "dp": lambda module, devices, axis: nn.DataParallel(module, devices, dim=axis),
    "ddp": lambda module, devices, _: DistributedDataParallel(module, devices),
}
