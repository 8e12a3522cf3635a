"""Notes which files the user's code reads and writes, and between which of the ranks' collectives."""

from __future__ import annotations

import builtins
import collections
import hashlib
import io
import itertools
import os
import shutil
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

import torch

from .. import _schema as schema
from .._adapter import frames
from .._schema import Repair
from .._torch_names import Hook
from ..virtual_gpu._rebind import around, when_imported
from . import nodes
from .leaves import leaves
from .run import Run, here
from .shards import Shards
from .writes import spy_on_writes

_MOST_READS = 2000
_MOST_DELAYS = 3
_DELAY = 3.0
_NEAREST_FRAMES = 6  # a file that is opened deeper inside a library is that library's business


def around_os(name: str, replacement: Callable[..., Any]) -> None:
    """Libraries look these functions up in `os`'s own sets."""
    original = getattr(os, name)
    around(os, name, replacement)
    for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if original in supported:
            supported.add(getattr(os, name))


class Files:
    def __init__(self, run: Run, shards: Shards) -> None:
        self._run, self._shards = run, shards
        self._reads: set[tuple[str, int]] = set()
        self._contents: dict[str, Any] = collections.defaultdict(hashlib.blake2b)
        self._delays = 0
        self._inside = False
        run.at_finish.append(self._note_contents)
        Hook.SAVE.wrap(self._save)
        Hook.LOAD.wrap(self._load)
        around(io, "open", self._open)
        builtins.open = io.open
        Hook.SAVE_SHARDS.wrap(self._save_shards)
        when_imported("safetensors.torch", lambda module: around(module, "save_file", self._save_safely))
        for name in ("mkdir", "remove", "unlink", "rename", "replace"):
            around_os(name, self._change_name)
        around(shutil, "rmtree", self._change_name)

    def _path_of(self, file: Any) -> str | None:
        is_wanted = (self._run.watches and self._run.world > 1) or (self._run.active and self._run.trial.printed)
        if not is_wanted or self._inside or not isinstance(file, (str, os.PathLike)):
            return None
        stack = (frames.owner(frame) for frame, _ in traceback.walk_stack(sys._getframe()))
        owners = itertools.islice((one for one in stack if one is not frames.Owner.DPCHECK), _NEAREST_FRAMES)
        path = os.path.abspath(os.fsdecode(file))
        is_data = not path.startswith(
            ("/dev/", "/proc/", self._run.settings.store, self._run.journal.folder)
        ) and not path.endswith(".py")
        return path if frames.Owner.USER in owners and is_data else None

    def _access(self, path: str, writes: bool, is_of_name: bool = False) -> None:
        run, began = self._run, time.monotonic()
        if not writes and ((path, run.meetings) in self._reads or len(self._reads) >= _MOST_READS):
            return
        if not writes:
            self._reads.add((path, run.meetings))
        if self._delays < _MOST_DELAYS and run.has_at(Repair.DELAY_WRITE, here):
            self._delays += 1
            with run.journal.waiting("d"):
                run.journal.wait_for_others("r", _DELAY)
                time.sleep(0.2)
        run.note(
            schema.AccessEntry(
                path=path,
                is_of_node=nodes.is_private(path),
                writes=writes,
                is_of_name=is_of_name,
                meetings=self._run.meetings,
                began=began,
                time=time.monotonic(),
                site=here(),
            )
        )

    def _open(self, original: Callable[..., Any], file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        # Appending and exclusive creation are safe for several writers.
        is_safe = "a" in mode or "x" in mode
        if (path := self._path_of(file)) is not None:
            self._access(path, not is_safe and ("w" in mode or "+" in mode), is_of_name=is_safe)
        opened = original(file, mode, *args, **kwargs)
        if path is not None and "w" in mode:
            spy_on_writes(
                opened,
                lambda data: self._contents[path].update(
                    data.encode(errors="replace") if isinstance(data, str) else data
                ),
            )
        return opened

    def _change_name(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        is_direct = bool(args) and not kwargs.keys() & {"dir_fd", "src_dir_fd"}
        path = self._path_of(args[0]) if is_direct and self._run.watches else None
        if path is None:
            return original(*args, **kwargs)
        # `makedirs` passes over a folder that is there, if it is told to.
        self._access(path, not sys._getframe(2).f_locals.get("exist_ok"), is_of_name=True)
        return self._through(original, *args, **kwargs)

    def _save_safely(self, original: Callable[..., Any], tensors: Any, filename: Any, *args: Any, **kwargs: Any) -> Any:
        self._note_save(tensors, filename)
        return original(tensors, filename, *args, **kwargs)

    def _save_shards(self, original: Callable[..., Any], state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        """It takes plain tensors for copies, and keeps one rank's."""
        if self._run.watches and self._run.world > 1:
            path = str(kwargs.get("checkpoint_id") or getattr(kwargs.get("storage_writer"), "path", ""))
            self._run.aside(lambda: self._shards.note_save(state_dict, path, joins_parts=True))
        return self._through(original, state_dict, *args, **kwargs)

    def _through(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._inside = True
        try:
            return original(*args, **kwargs)
        finally:
            self._inside = False

    def _save(self, original: Callable[..., Any], obj: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
        if self._run.watches and frames.caller() is frames.Owner.USER:
            self._run.note(schema.SaveEntry(site=here()))
        self._note_save(obj, f)
        return self._through(original, obj, f, *args, **kwargs)

    def _note_save(self, obj: Any, file: Any) -> None:
        if (path := self._path_of(file)) is not None:
            self._access(path, True)
            self._run.aside(lambda: self._shards.note_save(obj, path))
            for leaf in leaves(obj.state_dict() if isinstance(obj, torch.nn.Module) else obj).values():
                plain = type(leaf) in (torch.Tensor, torch.nn.Parameter)
                value = (
                    self._run.native.digest(leaf) if plain else leaf if isinstance(leaf, (int, float, str)) else None
                )
                self._contents[path].update(ascii(f"{value:.6g}" if isinstance(value, float) else value).encode())

    def _load(self, original: Callable[..., Any], f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        if (path := self._path_of(f)) is not None:
            self._access(path, False)
        if map_location is None and self._run.has(Repair.OWN_DEVICE):
            map_location = lambda storage, place: storage.cuda() if place.startswith("cuda") else storage  # noqa: E731
        return self._through(original, f, map_location, *args, **kwargs)

    def _note_contents(self) -> None:
        for path, content in self._contents.items():
            self._run.note(schema.ContentEntry(path=path, digest=content.hexdigest()))
