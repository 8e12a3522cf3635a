"""Notes the figures that rank 0 prints, logs, writes or decides by, and the tables that any rank saves."""

from __future__ import annotations

import ast
import builtins
import collections
import functools
import io
import numbers
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import torch

from .._adapter import frames
from .._schema import ResultEntry, TextEntry
from .._torch_names import Hook
from ..virtual_gpu._rebind import around, when_imported
from . import conditions, results
from .run import Run, here, site_at, users_frames
from .writes import spy_on_writes

_MOST_WRITES = 5000
_MOST_WRITES_TO_A_FILE = 500
_LONGEST_WRITE = 10_000
_MOST_FILES = 64
_BOARDS = ("torch.utils.tensorboard.writer", "tensorboardX.writer")
_NO_RESULTS = (".safetensors", ".distcp", ".metadata", ".png", ".jpg", ".lock", ".pyc")


def _is_users() -> bool:
    """Whether the user's own code writes, by itself or through `logging`."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if (owner := frames.owner(frame)) is frames.Owner.USER:
            return True
        if owner is frames.Owner.LIBRARY or frame.f_globals.get("__name__", "").startswith("torch."):
            break
    return False


def _figure(value: Any) -> str | None:
    is_scalar = isinstance(value, numbers.Real) or (type(value) is torch.Tensor and value.numel() == 1)
    return f"{float(value):.6g}" if is_scalar else None


class Output:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._writes: collections.Counter[str] = collections.Counter()
        self._evaluated_at = -1  # the update
        self._tables: dict[str, ResultEntry] = {}
        self._inside = False
        run.at_begin.append(self._begin)
        run.at_finish.append(self._note_tables)
        around(io, "open", self._open)
        builtins.open = io.open
        Hook.PLATEAU_STEP.wrap(self._judge)
        Hook.SAVE.wrap(self._save)
        for name in _BOARDS:
            when_imported(name, self._hook_board)
        when_imported("wandb.sdk.wandb_run", lambda module: around(module.Run, "log", self._log))

    def _is_on(self) -> bool:
        run = self._run
        return run.active and run.trial.printed and (not run.has_skipped or self._evaluated_at == run.update)

    def _begin(self) -> None:
        if self._run.trial.printed:
            warnings.showwarning = lambda *_, **__: None  # it names a line, which an edit may move
        # The forks of this run's snapshot may want what it does not.
        for stream in (sys.stdout, sys.stderr) if not self._run.trial.watch and not self._run.is_set_up else ():
            spy_on_writes(stream, self._see)

    def _open(self, original: Callable[..., Any], file: Any, *args: Any, **kwargs: Any) -> Any:
        opened = original(file, *args, **kwargs)
        if not self._run.compares or not opened.writable() or str(file).startswith(self._run.settings.store):
            return opened
        path = os.path.abspath(os.fsdecode(file)) if isinstance(file, (str, os.PathLike)) else ""
        if isinstance(opened, io.TextIOBase):
            spy_on_writes(opened, functools.partial(self._see, path=path))
        if not self._inside:
            self._may_be_table(path)
        return opened

    def _may_be_table(self, path: str) -> None:
        run = self._run
        is_wanted = path and not path.startswith(("/dev/", "/proc/")) and not path.endswith(_NO_RESULTS)
        if is_wanted and self._is_on() and self._evaluated_at == run.update and len(self._tables) < _MOST_FILES:
            self._tables[path] = ResultEntry(site=here(), path=path, rows=[], problem="", written_at=run.update)

    def _save(self, original: Callable[..., Any], obj: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_on():
            self._see_choices()
            if isinstance(f, (str, os.PathLike)) and not results.is_checkpoint(obj):
                self._may_be_table(os.path.abspath(os.fsdecode(f)))
            elif isinstance(name := getattr(f, "name", None), str):
                self._tables.pop(os.path.abspath(name), None)
        self._inside = True
        try:
            return original(obj, f, *args, **kwargs)
        finally:
            self._inside = False

    def _see_choices(self) -> None:
        """A figure may serve only to choose the best checkpoint."""
        for frame in users_frames():
            for branch in conditions.enclosing(frame, ast.If):
                for name in (one for one in ast.walk(branch.test) if isinstance(one, (ast.Name, ast.Attribute))):
                    value = conditions.value_of(name, frame)
                    if not isinstance(value, numbers.Integral) and (figure := _figure(value)):
                        site = site_at(frame.f_code, branch.lineno)
                        self._see(f"\na save depends on `{ast.unparse(name)}`, which is {figure}\n", site=site)

    def _hook_board(self, module: ModuleType) -> None:
        def add(original: Callable[..., Any], board: Any, *args: Any, **kwargs: Any) -> Any:
            tag, value, *_ = *args, *kwargs.values(), None, None
            self._see_figures(value if isinstance(value, Mapping) else {tag: value})
            return original(board, *args, **kwargs)

        for name in ("add_scalar", "add_scalars"):
            around(module.SummaryWriter, name, add)

    def _log(self, original: Callable[..., Any], tracker: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
        self._see_figures(data if isinstance(data, Mapping) else {})
        return original(tracker, data, *args, **kwargs)

    def _see_figures(self, figures: Mapping[Any, Any]) -> None:
        for name, value in figures.items() if self._is_on() else ():
            if figure := _figure(value):
                self._see(f"\n`{name}` is logged as {figure}\n")

    def _judge(self, original: Callable[..., Any], scheduler: Any, metrics: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_on():
            self._see(f"\nthe scheduler is given {float(metrics):.6g}\n")
        return original(scheduler, metrics, *args, **kwargs)

    def _see(self, text: str, path: str = "", site: Any = None) -> None:
        run = self._run
        if not self._is_on() or run.step < 0:
            return
        self._writes[path] += 1
        if path in self._tables and self._writes[path] == 1:
            self._tables[path].site = here()
        if run.rank == 0 and self._writes[path] <= (_MOST_WRITES_TO_A_FILE if path in self._tables else _MOST_WRITES):
            run.note(TextEntry(text=text[:_LONGEST_WRITE], is_users=_is_users(), site=site or here(), path=path))

    def note_evaluation(self) -> None:
        """What was written since the last such entry may be a running figure of this rank's."""
        run = self._run
        self._evaluated_at = run.update
        if run.trial.printed or (run.watches and not run.repeats_batch):
            run.note(TextEntry(evaluates=True, dropped=run.dropped, site=here()))

    def _note_tables(self) -> None:
        for entry in self._tables.values():
            if os.path.isfile(entry.path):
                try:
                    entry.rows = results.read_table(entry.path)
                except results.Unreadable as problem:
                    entry.problem = str(problem)
                self._run.note(entry)
