"""Notes a script's checkpoints, where its set-up looks for one and restores it, and the state that a restart keeps."""

from __future__ import annotations

import builtins
import functools
import gc
import io
import itertools
import os
import random
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler

from .._adapter import frames
from .._schema import CheckpointEntry, RestoreEntry, SoughtEntry, StateEntry
from .._torch_names import Hook
from ..virtual_gpu._rebind import around, when_imported
from . import examples, wholes
from .files import around_os
from .leaves import leaves
from .loaders import Loaders
from .pieces import local
from .run import Run, here
from .updates import Updates, parameters_of
from .weights import is_plain

_MOST_PATHS = 20_000
_COARSE_CLOCK = 0.02  # files get their times from one that lags
_WEIGHTS, _MOMENTS, _RATE, _SCALE = "the weights", "the optimiser's state", "the learning rate", "the loss scale"
_COPIES, _ROWS, _DRAWS = "the weights that no optimiser holds", "the rows", "the random draws"


def _digest(values: Iterable[Any]) -> str:
    return f"#{examples.digest(repr(list(values)).encode()):x}"


class Restarts:
    def __init__(self, run: Run, updates: Updates, loaders: Loaders) -> None:
        self._run, self._updates, self._loaders = run, updates, loaders
        self._sought: set[str] = set()
        self._written: set[str] = set()
        self._saved_at = -1
        self._noted: set[int] = set()  # optimisers
        self._draws: list[int] = []
        self._epochs = 0  # at the update before
        updates.before_step.append(self._note_state)
        for hook in (Hook.SAVE, Hook.SAVE_SHARDS):
            hook.wrap(self._save)
        for hook, part in (
            (Hook.LOAD, ""),
            (Hook.LOAD_SHARDS, ""),
            (Hook.LOAD_STATE, _WEIGHTS),
            (Hook.LOAD_OPTIMIZER, _MOMENTS),
            (Hook.LOAD_SCHEDULE, _RATE),
            (Hook.LOAD_SCALER, _SCALE),
            (Hook.SET_DRAWS, _DRAWS),
            (Hook.SET_GPU_DRAWS, _DRAWS),
        ):
            hook.wrap(functools.partial(self._restore, part))
        when_imported("safetensors.torch", self._hook_safetensors)
        around(LRScheduler, "__setattr__", self._set_position)
        for name in ("stat", "listdir", "scandir"):
            around_os(name, self._look)
        around(io, "open", self._open)
        builtins.open = io.open

    def _hook_safetensors(self, module: Any) -> None:
        around(
            module,
            "save_file",
            lambda original, tensors, filename, *rest, **named: self._save(
                lambda *_: original(tensors, filename, *rest, **named), tensors, filename
            ),
        )
        around(module, "load_file", functools.partial(self._restore, ""))

    def _seek(self, path: Any) -> None:
        run = self._run
        if run.active and run.step < 0 and isinstance(path, (str, os.PathLike)) and len(self._sought) < _MOST_PATHS:
            self._sought.add(os.path.abspath(os.fsdecode(path)))

    def _look(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._run.active and self._run.step < 0:
            path = args[0] if args else kwargs.get("path", ".")
            is_named = isinstance(path, (str, os.PathLike))
            callers = {frame.f_code.co_name for frame, _ in itertools.islice(traceback.walk_stack(sys._getframe(2)), 3)}
            # Testing for a folder, or making one, is no search for a checkpoint.
            if is_named and "makedirs" not in callers and (original.__name__ != "stat" or not os.access(path, os.F_OK)):
                self._seek(path)
        return original(*args, **kwargs)

    def _open(self, original: Callable[..., Any], file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if "r" in mode:
            self._seek(file)
        elif self._run.watches and self._saved_at == self._run.update and "b" in mode:
            self._note_sought(file)
        return original(file, mode, *args, **kwargs)

    def _note_sought(self, file: Any) -> None:
        """A checkpoint may be written under another name first, so any in its folder counts."""
        path = os.path.abspath(os.fsdecode(file)) if isinstance(file, (str, os.PathLike)) else ""
        folder = os.path.dirname(path)
        if not path or path in self._written or path.startswith(self._run.settings.store):
            return
        self._written.add(path)
        stem = os.path.splitext(os.path.basename(path))[0]
        for sought in self._sought:
            is_above = sought in (folder, os.path.dirname(folder))
            # A file beside the checkpoints' folders may say which is the latest.
            is_above |= os.path.dirname(sought) == os.path.dirname(folder) != os.getcwd()
            is_beside = os.path.dirname(sought) == folder and (
                os.path.basename(sought).startswith(stem) or sought.endswith((".pt", ".pth", ".ckpt", ".tar", ".bin"))
            )
            if is_above or is_beside:
                return self._run.note(SoughtEntry(path=sought))
        return None

    def _save(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        run = self._run
        if run.watches and run.step >= 0:
            if self._saved_at != run.update:
                self._saved_at = run.update
                is_inside = self._loaders.is_inside_epoch()
                run.note(CheckpointEntry(site=here(), began=time.time() - _COARSE_CLOCK, is_inside_epoch=is_inside))
            target = args[1] if len(args) > 1 else kwargs.get("f") or kwargs.get("checkpoint_id")
            self._note_sought(getattr(target, "name", target) if isinstance(target, io.IOBase) else target)
        return original(*args, **kwargs)

    def _restore(self, part: str, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        run = self._run
        result = original(*args, **kwargs)
        if run.active and run.trial.notes_state and run.update == 0 and (part != _DRAWS or run.step < 0):
            is_trained = part != _WEIGHTS or any(one.requires_grad for one in args[0].parameters())
            run.note(RestoreEntry(site=here(), part=part if is_trained else _COPIES))
        return result

    def _set_position(self, original: Callable[..., None], scheduler: Any, name: str, value: Any) -> None:
        original(scheduler, name, value)
        is_users = name == "last_epoch" and frames.owner(sys._getframe(2)) is frames.Owner.USER
        if is_users and self._run.active and self._run.trial.notes_state and self._run.update == 0:
            self._run.note(RestoreEntry(site=here(), part=_RATE))

    def _digests(self, values: Iterable[Any]) -> str:
        digest = self._run.native.digest
        return _digest(digest(local(one)) if isinstance(one, torch.Tensor) else one for one in values)

    def _other_weights(self) -> str:
        """Such as an averaged copy's. Buffers are left out, since each rank has its own statistics."""
        held = set(map(id, self._updates.trained()))
        gc.collect()
        modules = [one for one in gc.get_objects() if issubclass(type(one), nn.Module)]
        found = (one for module in modules for one in vars(module).get("_parameters", {}).values() if one is not None)
        others = [
            one
            for one in found
            if id(wholes.of(one)) not in held and is_plain(one) and one.is_cuda and one.untyped_storage().size()
        ]
        return _digest(sorted({self._run.native.digest(one) for one in others}))

    def _note_state(self, optimizer: Any) -> None:
        run = self._run
        if not run.trial.notes_state or run.update < run.settings.first_of_state:
            return

        def note(part: str, value: str, is_shared: bool = True, follows_rows: bool = False) -> None:
            run.note(StateEntry(part=part, value=value, is_shared=is_shared, follows_rows=follows_rows))

        parameters = parameters_of(optimizer)
        if not self._noted:
            note(_COPIES, self._other_weights())
            note(_SCALE, ", ".join(str(one.state_dict()) for one in self._updates.scalers))
        if id(optimizer) not in self._noted:
            self._noted.add(id(optimizer))
            state = getattr(optimizer, "optim", optimizer).state  # a ZeroRedundancyOptimizer has its share there
            note(_WEIGHTS, self._digests(parameters))
            moments = (leaves(dict(sorted(state.get(one, {}).items()))).values() for one in parameters)
            note(_MOMENTS, self._digests(value for values in moments for value in values))
        note(_RATE, ", ".join(f"{float(group.get('lr') or 0):.6g}" for group in optimizer.param_groups), True, True)
        note(_ROWS, _digest(run.rows_of_update), False, True)
        # A generator that the steps never use need not be restored.
        gpus = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
        states = [one.numpy().tobytes() for one in (torch.get_rng_state(), *gpus)]
        states += [repr(random.getstate()).encode(), sys.modules["numpy"].random.get_state()[1].tobytes()]
        before, self._draws = self._draws, list(map(examples.digest, states))
        has_begun_epoch, self._epochs = self._epochs != run.epochs, run.epochs
        if before:
            before[0] = self._draws[0] if has_begun_epoch else before[0]  # a loader draws its seed from the first
            used = [now for old, now in zip(before, self._draws, strict=True) if old != now]
            note(_DRAWS, _digest(used), False, True)
