"""A whole tensor for each parameter of a DeepSpeed engine, so that the checks see a model as DDP would hold it.

ZeRO keeps no gradient in `.grad`, and in its third stage no weight in `.data`. Gathering into the parameters themselves
would change what the script sees.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

_WHOLES = WeakIdKeyDictionary()  # by parameter


def is_partitioned(parameter: Any) -> bool:
    return hasattr(parameter, "ds_tensor")


def _placeholder(parameter: Any) -> torch.Tensor:
    """It has the shape, and takes no memory."""
    return torch.zeros((), dtype=parameter.dtype, device="cpu").expand(parameter.ds_shape)


def add(parameter: Any) -> None:
    values = _placeholder(parameter) if is_partitioned(parameter) else parameter.data
    whole = _WHOLES[parameter] = nn.Parameter(values, parameter.requires_grad)
    vars(whole).update(stands_for=weakref.ref(parameter), is_gathered=False)


def of(tensor: Any) -> Any:
    """Any other tensor stands for itself."""
    return _WHOLES.get(tensor, tensor) if _WHOLES else tensor


def original(tensor: Any) -> Any:
    return tensor.stands_for() if hasattr(tensor, "stands_for") else tensor


def read(whole: Any) -> None:
    """Under stage 3 it is a collective."""
    parameter = whole.stands_for()
    if not is_partitioned(parameter):
        whole.data = parameter.data
        return
    own, group = parameter.ds_tensor.detach().to(parameter.device), parameter.ds_process_group
    parts = own.new_empty(dist.get_world_size(group) * own.numel())
    with torch.no_grad():
        dist.all_gather_into_tensor(parts, own, group)
    whole.data = parts[: parameter.ds_numel].view(parameter.ds_shape).cpu()


def _write(whole: Any) -> None:
    parameter = whole.stands_for()
    if is_partitioned(parameter):
        own = parameter.ds_tensor.data
        part = whole.data.flatten()[dist.get_rank(parameter.ds_process_group) * own.numel() :][: own.numel()]
        own[: part.numel()].copy_(part)
        if parameter.numel() > 0:  # ZeRO keeps small ones whole as well
            parameter.data.copy_(whole.data)


@contextlib.contextmanager
def gathered(tensors: Iterable[Any], writes_back: bool) -> Iterator[None]:
    """All ranks must enter it."""
    wholes = [one for one in tensors if not getattr(one, "is_gathered", True)]
    for whole in wholes:
        read(whole)
        whole.is_gathered = True
    yield
    for whole in wholes:
        if writes_back:
            _write(whole)
        whole.is_gathered, whole.grad = False, None
        if is_partitioned(parameter := whole.stands_for()):
            whole.data = _placeholder(parameter)


class WholeOptimizer:
    """Stands for an engine's optimiser, whose own parameters are flat partitions."""

    def __init__(self, optimizer: Any, parameters: Iterable[torch.Tensor]) -> None:
        self.inner = optimizer
        self.parameters = list(map(of, parameters))

    @property
    def param_groups(self) -> Any:
        return self.inner.param_groups

    @property
    def state(self) -> dict[torch.Tensor, Any]:
        """This rank's share of it."""
        held = self.inner.state
        shares = [dict(sorted(held.get(one, {}).items())) for group in self.param_groups for one in group["params"]]
        return {self.parameters[0]: dict(enumerate(shares))}
