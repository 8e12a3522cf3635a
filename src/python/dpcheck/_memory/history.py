"""What a process's GPUs hold: the history of virtual ones, and the counters of real ones."""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .._adapter import frames
from .._live.observer import Observer
from .._live.pieces import local
from .._live.run import site_at
from ..virtual_gpu._library import ORIGIN, library
from ..virtual_gpu._rebind import around
from .schema import CompileEntry, ExpandableEntry, MarkEntry, OriginEntry, Worker

_WEIGHT, _GRADIENT, _OPTIMIZER_STATE = 3, 4, 5  # as in protocol/allocation.h
_WRAPPERS = ("/torch/nn/parallel/", "/torch/distributed/", "/deepspeed/runtime/zero/")


def _label(tensors: Iterable[Any], use: int) -> None:
    plain = (local(one) for one in tensors if isinstance(one, torch.Tensor))
    if on_gpus := [one for one in plain if one.is_cuda and type(one) in (torch.Tensor, torch.nn.Parameter)]:
        torch.ops.dpcheck_virtual_gpu.label(on_gpus, use)


class Meter:
    def held(self) -> int:
        return sum(map(torch.cuda.memory_allocated, self._devices()))

    def fill_in(self, mark: MarkEntry) -> None:
        for device in self._devices():
            mark.allocated.append(torch.cuda.memory_allocated(device))
            mark.peaks.append(torch.cuda.max_memory_allocated(device))
            mark.reserved.append(torch.cuda.max_memory_reserved(device))
            torch.cuda.reset_peak_memory_stats(device)

    @staticmethod
    def _devices() -> range:
        return range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)  # type: ignore[no-untyped-call]


class History(Meter):
    """See Note [Predicting memory]."""

    def __init__(self, run: Observer) -> None:
        self._run = run
        self._origins: dict[tuple[Any, ...], int] = {}
        self._weights: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._events = self._steps = 0
        self._pretends = False
        self._callback = ORIGIN(self._origin)
        library().dpcheck_virtual_gpu_set_capacity(0)  # the supervisor applies it to the history
        library().dpcheck_virtual_gpu_set_shapes_only(not run.settings.computes)
        library().dpcheck_virtual_gpu_start_history(self._callback)
        register_module_parameter_registration_hook(self._register)
        register_optimizer_step_pre_hook(self._before_step)
        register_optimizer_step_post_hook(self._after_step)
        around(torch, "compile", self._compile)
        run.at_finish.append(self._note_allocator)

    def held(self) -> int:
        return sum(map(library().dpcheck_virtual_gpu_allocated_bytes, range(torch.cuda.device_count())))

    def fill_in(self, mark: MarkEntry) -> None:
        if self._run.update < 2:
            _label(list(self._weights.values()), _WEIGHT)
        with open(os.path.join(self._run.journal.folder, f"{os.getpid()}.history"), "ab") as file:
            if (written := library().dpcheck_virtual_gpu_write_history(file.fileno())) < 0:
                raise OSError(f"dpcheck cannot write {file.name}")
        mark.events = self._events = self._events + written

    def _note_allocator(self) -> None:
        setting = os.getenv("PYTORCH_CUDA_ALLOC_CONF") or os.getenv("PYTORCH_ALLOC_CONF") or ""
        if "expandable_segments:True" in setting.replace(" ", ""):
            self._run.note(ExpandableEntry())

    def _begin_pretence(self) -> None:
        """What is written from now on may stem from zeros, and must reach no cache."""
        if not self._pretends:
            self._pretends = True
            with contextlib.suppress(FileExistsError):
                Path(self._run.settings.store, "pretends").touch(exist_ok=False)

    def _register(self, _module: Any, _name: str, weight: Any) -> None:
        self._begin_pretence()
        self._weights[id(weight)] = weight
        # A parameter that the script assigns, as when it ties two, has been handled where it was made.
        if type(weight) is torch.nn.Parameter and weight.is_cpu:
            torch.ops.dpcheck_virtual_gpu.make_hollow(weight.data)

    def _before_step(self, optimizer: Any, *_: Any) -> None:
        self._steps += 1
        _label((one.grad for group in optimizer.param_groups for one in group["params"]), _GRADIENT)

    def _after_step(self, optimizer: Any, *_: Any) -> None:
        self._steps -= 1
        if self._run.update < 8:
            _label((one for group in optimizer.param_groups for one in group["params"]), _WEIGHT)
            _label((one for state in optimizer.state.values() for one in state.values()), _OPTIMIZER_STATE)

    def _compile(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if frames.owner(sys._getframe(2)) is frames.Owner.USER:
            self._run.note(CompileEntry())
        return original(*args, **kwargs)

    def _origin(self) -> int:
        if not self._run.active:
            return 0
        self._begin_pretence()
        own = inner = None
        worker, in_model = None, False
        for frame, line in frames.stack():
            code, owner = frame.f_code, frames.owner(frame)
            if worker is None and owner is not frames.Owner.DPCHECK:
                worker = Worker.WRAPPER if any(part in code.co_filename for part in _WRAPPERS) else Worker.MODEL
            if inner is None and owner in (frames.Owner.USER, frames.Owner.LIBRARY):
                inner = code, line
            if own is None and owner is frames.Owner.USER:
                own = code, line
            in_model |= code.co_name == "_call_impl"
        key = own, inner, Worker.OPTIMIZER if self._steps else worker or Worker.MODEL, in_model, torch.is_grad_enabled()
        if key not in self._origins:
            self._origins[key] = len(self._origins) + 1
            self._run.note(
                OriginEntry(
                    site=own and site_at(*own),
                    inner=inner and site_at(*inner),
                    worker=key[2],
                    in_model=in_model,
                    has_gradients=key[4],
                )
            )
        return self._origins[key]
