"""Where torch's Python layer reports to the recorder."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.join import Join
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook

from .._subject import frames
from . import failures
from .journal import Journal
from .leaves import tensors
from .recorder import Recorder

# With --save-scenario, each module keeps its constructor's arguments under this name.
BUILT_WITH = "_dpcheck_built_with"

_SIZED_COLLECTIVES = ("all_reduce", "broadcast", "reduce", "all_gather", "all_gather_into_tensor")
_OTHER_COLLECTIVES = (
    *("barrier", "gather", "scatter", "reduce_scatter", "reduce_scatter_tensor", "all_to_all", "all_to_all_single"),
    *("all_gather_object", "broadcast_object_list", "gather_object", "scatter_object_list"),
)


def _around(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """`replacement` takes the original call, ready to be made, and then its arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return replacement(functools.partial(original, *args, **kwargs), *args, **kwargs)

    setattr(owner, name, patched)


def _watch_calls(recorder: Recorder, settings: dict[str, Any]) -> None:
    def call(proceed: Callable[[], Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return recorder.call(module, "", proceed, args, kwargs)

    def gather(proceed: Callable[[], Any], _: Any, outputs: Any, *__: Any, **___: Any) -> Any:
        recorder.replica_outputs = list(outputs) if recorder.running is not None else []
        return proceed()

    def new(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        module: Any = object.__new__(cls)
        if settings["constructors"]:
            vars(module)[BUILT_WITH] = args, kwargs
        owner, _, method = settings["entry"].rpartition(".")
        for base in cls.__mro__:
            if base.__name__ == owner:
                recorder.methods.watch(cls, method)
        return module

    _around(nn.Module, "_call_impl", call)
    _around(nn.DataParallel, "forward", call)
    _around(DistributedDataParallel, "forward", call)
    _around(nn.DataParallel, "gather", gather)
    if settings["constructors"] or settings["entry"]:
        nn.Module.__new__ = staticmethod(new)  # type: ignore[method-assign,assignment]


def _watch_wrappers(recorder: Recorder) -> None:
    signature = inspect.signature(DistributedDataParallel.__init__)

    def build_dp(proceed: Callable[[], Any], wrapper: Any, /, *_: Any, **__: Any) -> None:
        proceed()
        if not recorder.busy:
            recorder.models.add_wrapper(wrapper)

    def build_ddp(proceed: Callable[[], Any], wrapper: Any, /, *args: Any, **kwargs: Any) -> None:
        before = set(vars(wrapper)) - set(vars(nn.Module()))
        with recorder.journal.waiting():
            proceed()
        options = dict(signature.bind(wrapper, *args, **kwargs).arguments)
        for name in ("self", "module", "process_group", "device_mesh"):
            options.pop(name, None)
        # Which parameters are trainable now decides what it will average, so the model is saved at once.
        recorder.models.add_wrapper(wrapper, (options, set(vars(wrapper)) - before)).announce()

    def note_hook(proceed: Callable[[], Any], *_: Any, **__: Any) -> Any:
        recorder.journal.note("unseen", text="DDP's communication hook")
        return proceed()

    def note_join(proceed: Callable[[], Any], *_: Any) -> Any:
        recorder.journal.note("joined")
        recorder.journal.note("unseen", text="the steps after the first rank has left `join`")
        return proceed()

    _around(Join, "__exit__", note_join)
    _around(nn.DataParallel, "__init__", build_dp)
    _around(DistributedDataParallel, "__init__", build_ddp)
    _around(DistributedDataParallel, "register_comm_hook", note_hook)


def _watch_lost_state(recorder: Recorder) -> None:
    """What `forward` writes to a replica is lost, and that matters if the script reads it afterwards."""
    written: set[tuple[type, str]] = set()
    store = nn.Module.__setattr__

    def read(module: nn.Module, name: str) -> Any:
        if (
            (type(module), name) in written
            and not recorder.busy
            and frames.owner(sys._getframe(1)) is frames.Owner.USER
        ):
            for model in recorder.models.all():
                for path, part in model.module.named_modules():
                    if part is module:
                        recorder.journal.note("read", model=model.name, path=path, name=name)
        return object.__getattribute__(module, name)

    @functools.wraps(store)
    def write(module: nn.Module, name: str, value: Any) -> None:
        if "_is_replica" in vars(module) and frames.owner(sys._getframe(1)) is frames.Owner.USER:
            written.add((type(module), name))
            nn.Module.__getattribute__ = read  # type: ignore[method-assign,assignment]
        store(module, name, value)

    nn.Module.__setattr__ = write  # type: ignore[method-assign,assignment]


def _watch_training(recorder: Recorder) -> None:
    def backward(proceed: Callable[[], Any], tensors: Any, *_: Any, **__: Any) -> Any:
        return recorder.backward(list(tensors) if isinstance(tensors, (list, tuple)) else [tensors], proceed)

    def build_optimizer(proceed: Callable[[], Any], *_: Any, **__: Any) -> Any:
        recorder.pace.has_optimizer = True
        return proceed()

    _around(torch.autograd, "backward", backward)
    _around(Optimizer, "__init__", build_optimizer)
    register_optimizer_step_post_hook(lambda optimizer, *_: recorder.update(optimizer))


def _watch_collective(recorder: Recorder, name: str) -> None:
    signature = inspect.signature(getattr(dist, name))

    def collective(proceed: Callable[[], Any], *args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        # torch's own, as in `join`, belong to the wrapper.
        if not dist.is_initialized() or frames.owner(sys._getframe(2)) is frames.Owner.TORCH:
            return proceed()
        if dist.get_world_size(given.get("group")) != dist.get_world_size():
            recorder.journal.note("unseen", text="collectives among only some of the ranks")
            return proceed()
        sized = list(tensors(next(iter(given.values()))).values()) if name in _SIZED_COLLECTIVES else []
        description = {
            "operation": name if sized else "barrier",
            "elements": sum(one.numel() for one in sized),
            "dtype": str(sized[0].dtype).removeprefix("torch.") if sized else None,
            "root": given.get("src") or given.get("dst") or 0,
        }
        return recorder.collective(description, proceed)

    _around(dist, name, collective)


def _watch_meeting(journal: Journal) -> None:
    signature = inspect.signature(dist.init_process_group)

    def meet(proceed: Callable[[], Any], *args: Any, **kwargs: Any) -> None:
        given = signature.bind(*args, **kwargs).arguments
        rank, world = (
            int(given[name] if given.get(name, -1) != -1 else os.getenv(name.upper()) or 0)
            for name in ("rank", "world_size")
        )
        journal.note("meeting", rank=rank, world=world, site=failures.site(frames.here()))
        with journal.waiting("m"):
            proceed()
        journal.note("met")

    _around(dist, "init_process_group", meet)


def install(journal: Journal, settings: dict[str, Any]) -> None:
    recorder = Recorder(journal, settings)
    failures.install(journal, recorder.note_fatal)
    _watch_meeting(journal)
    _watch_calls(recorder, settings)
    _watch_wrappers(recorder)
    _watch_lost_state(recorder)
    _watch_training(recorder)
    for name in (*_SIZED_COLLECTIVES, *_OTHER_COLLECTIVES):
        _watch_collective(recorder, name)
