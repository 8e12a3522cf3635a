"""Computes the job's own layers twice more, on their own inputs. A sound GPU gives the same bits both times."""

from __future__ import annotations

import collections
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .._live.leaves import tensors
from ..virtual_gpu._rebind import around
from .job import Job
from .schema import RepeatEntry

_SHARE_OF_TIME = 0.003
_PLAIN_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_WHOLE_NUMBERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().view(_WHOLE_NUMBERS[tensor.element_size()])


def _can_repeat(layer: nn.Module) -> bool:
    """It must neither draw nor keep anything."""
    kind = type(layer)
    is_transformers = (kind.__module__, kind.__name__) == ("transformers.pytorch_utils", "Conv1D")
    is_rnn = kind in (nn.LSTM, nn.GRU, nn.RNN) and not (layer.dropout and layer.training)
    is_plain = kind in _PLAIN_LAYERS or is_transformers or is_rnn
    return is_plain and all(type(one) in (nn.Parameter, torch.Tensor) for one in layer.parameters())


class Repeats:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._began, self._spent = time.monotonic(), 0.0
        self._handle: Any = None
        self._differing: dict[int, list[torch.Tensor]] = collections.defaultdict(list)
        self._is_off = False
        self._repeat = job.harmless(self._repeat_layer)
        around(torch, "compile", self._compile)
        around(torch.cuda.CUDAGraph, "capture_begin", self._begin_capture)
        around(torch.cuda.CUDAGraph, "capture_end", self._end_capture)

    def _compile(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._turn_off()
        return original(*args, **kwargs)

    def _begin_capture(self, original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        self._turn_off()
        self._job.is_capturing = True
        original(*args, **kwargs)

    def _end_capture(self, original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        try:
            original(*args, **kwargs)
        finally:
            self._job.is_capturing = False

    def _turn_off(self) -> None:
        """A hook on all modules would be compiled or captured with them."""
        self._is_off = True
        self._differing.clear()
        self.end()

    def begin(self) -> None:
        """For the next forward pass, if there is time for it."""
        has_time = self._job.settings.soak_seconds or self._spent < _SHARE_OF_TIME * (time.monotonic() - self._began)
        if has_time and self._handle is None and not self._is_off:
            self._handle = nn.modules.module.register_module_forward_hook(self._repeat, with_kwargs=True)

    def _repeat_layer(self, layer: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        # A mode may count operators, as selective recomputation does. An evaluation may be long.
        if not _can_repeat(layer) or torch._C._len_torch_dispatch_stack() or not torch.is_grad_enabled():
            return
        began = time.monotonic()
        with torch.no_grad():
            first, second = (next(iter(tensors(type(layer).forward(layer, *args, **kwargs)).values())) for _ in "12")
            self._differing[first.get_device()].append(bits_of(first).ne(bits_of(second)).any())
        self._spent += time.monotonic() - began

    def end(self) -> None:
        if self._handle is None:
            return
        self._handle.remove()
        self._handle, began = None, time.monotonic()
        while self._differing:
            device, flags = self._differing.popitem()
            self._job.note(RepeatEntry(device=device, layers=len(flags), differing=int(torch.stack(flags).sum())))
        self._spent += time.monotonic() - began + 1e-3  # so that a model without such layers is left alone too
