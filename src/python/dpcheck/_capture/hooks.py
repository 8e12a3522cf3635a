"""Where torch's Python layer reports to the recorder."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from torch import nn
from torch.nn.parallel import DistributedDataParallel

from .._adapter import frames
from .._live.run import Run
from .._schema import RunSettings
from .._torch_names import Hook
from .recorder import Recorder

# With --save-scenario, each module keeps its constructor's arguments under this name.
BUILT_WITH = "_dpcheck_built_with"


def _around(hook: Hook, replacement: Callable[..., Any]) -> None:
    """`replacement` takes the original call, ready to be made, and then its arguments."""

    def patched(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return replacement(functools.partial(original, *args, **kwargs), *args, **kwargs)

    hook.wrap(patched)


def _watch_calls(recorder: Recorder, settings: RunSettings) -> None:
    def call(proceed: Callable[[], Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return recorder.call(module, "", proceed, args, kwargs)

    def gather(proceed: Callable[[], Any], _: Any, outputs: Any, *__: Any, **___: Any) -> Any:
        recorder.replica_outputs = list(outputs) if recorder.running is not None else []
        return proceed()

    def new(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        module: Any = object.__new__(cls)
        if settings.constructors:
            vars(module)[BUILT_WITH] = args, kwargs
        owner, _, method = settings.entry.rpartition(".")
        for base in cls.__mro__:
            if base.__name__ == owner:
                recorder.methods.watch(cls, method)
        return module

    _around(Hook.MODULE_CALL, call)
    _around(Hook.DP_FORWARD, call)
    _around(Hook.DDP_FORWARD, call)
    _around(Hook.DP_GATHER, gather)
    if settings.constructors or settings.entry:
        nn.Module.__new__ = staticmethod(new)  # type: ignore[method-assign,assignment]


def _watch_wrappers(recorder: Recorder) -> None:
    signature = inspect.signature(DistributedDataParallel.__init__)

    def build_dp(proceed: Callable[[], Any], wrapper: Any, /, *_: Any, **__: Any) -> None:
        proceed()
        if not recorder.busy:
            recorder.models.add_wrapper(wrapper)

    def build_ddp(proceed: Callable[[], Any], wrapper: Any, /, *args: Any, **kwargs: Any) -> None:
        before = set(vars(wrapper)) - set(vars(nn.Module()))
        proceed()
        options = dict(signature.bind(wrapper, *args, **kwargs).arguments)
        for name in ("self", "module", "process_group", "device_mesh"):
            options.pop(name, None)
        # Which parameters are trainable now decides what it will average, so the model is saved at once.
        if recorder.is_wanted:
            recorder.models.add_wrapper(wrapper, (options, set(vars(wrapper)) - before)).announce()

    _around(Hook.DP_BUILD, build_dp)
    _around(Hook.DDP_BUILD, build_ddp)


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
                        recorder.journal.note_for_replay("read", model=model.name, path=path, name=name)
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

    _around(Hook.BACKWARD, backward)


def install(run: Run) -> Callable[[BaseException], None]:
    """Returns what must be told of the error that ends the script."""
    recorder = Recorder(run)
    _watch_calls(recorder, run.settings)
    _watch_wrappers(recorder)
    _watch_lost_state(recorder)
    _watch_training(recorder)
    return recorder.note_fatal
