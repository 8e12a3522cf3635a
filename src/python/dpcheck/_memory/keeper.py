"""Finds the variable that holds more after each batch, and by tracing one batch, the line that adds to it."""

from __future__ import annotations

import collections
import functools
import sys
import time
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .._adapter import frames
from .._adapter.holders import count_nodes, tensors_in
from .._adapter.state import OF_EVERY_MODULE
from .._live.observer import Observer
from .._live.run import site_at, users_frames
from .schema import KeeperEntry

_Getter = Callable[[], Any]


def _attributes(name: str, value: Any) -> Iterator[tuple[str, _Getter]]:
    if isinstance(value, (type, types.ModuleType, types.FunctionType, torch.Tensor, torch.optim.Optimizer)):
        return
    for path, part in value.named_modules() if isinstance(value, torch.nn.Module) else [("", value)]:
        for key, item in list(getattr(part, "__dict__", {}).items()):
            if key not in OF_EVERY_MODULE:
                whole = ".".join(filter(None, [name, path, key]))
                yield whole, functools.partial(vars(part).get, key)
                if isinstance(item, torch.nn.Module) and not isinstance(value, torch.nn.Module):
                    yield from _attributes(whole, item)


def _places() -> dict[str, _Getter]:
    """Attributes come before the objects that have them."""
    variables: dict[str, _Getter] = {}
    for frame in users_frames():
        for name in (*frame.f_locals, *frame.f_globals):
            variables.setdefault(name, lambda f=frame, n=name: f.f_locals.get(n, f.f_globals.get(n)))  # type: ignore[misc]
    return dict(one for name, get in variables.items() for one in _attributes(name, get())) | variables


def _measure(value: Any) -> tuple[int, int]:
    held = [one for one in tensors_in(value) if one.is_cuda and one.layout == torch.strided]
    return sum(one.numel() * one.element_size() for one in held), count_nodes(held)


class Keeper:
    def __init__(self, run: Observer, loader: int) -> None:
        self._run, self._loader = run, loader
        self._sizes: list[dict[str, tuple[int, int]]] = []
        self._note: KeeperEntry | None = None
        self._get: _Getter = lambda: None
        self._most = 0, 0
        self._line: Any = None
        self.seconds = 0.0

    def look(self) -> None:
        """Between batches. The third call chooses the variable, and the fourth has seen the line."""
        began = time.monotonic()
        if len(self._sizes) < 3:
            places = _places()
            self._sizes.append({name: _measure(get()) for name, get in places.items()})
            if len(self._sizes) == 3:
                self._choose(places)
        elif self._note is not None:
            self._set_trace(None)
            self._check_line()
            self._run.note(self._note)
            self._note = None
        self.seconds += time.monotonic() - began

    def _choose(self, places: dict[str, _Getter]) -> None:
        early, middle, late = self._sizes
        growing = [name for name in late if early.get(name, late[name]) < middle.get(name, late[name]) < late[name]]
        if growing:
            name = max(growing, key=lambda name: (late[name][1] > early[name][1], late[name][0] - early[name][0]))
            self._get, self._most, value = places[name], late[name], places[name]()
            most = value.maxlen or 0 if isinstance(value, collections.deque) else 0
            self._note = KeeperEntry(
                loader=self._loader, name=name, keeps_graph=late[name][1] > early[name][1], most_items=most
            )
            self._line = site_at((frame := users_frames()[0]).f_code, frame.f_lineno)
            self._set_trace(self._trace)

    @staticmethod
    def _set_trace(function: Any) -> None:
        sys.settrace(function)
        for frame in users_frames():
            frame.f_trace = function

    def _check_line(self) -> None:
        if self._note is not None and self._note.site is None and _measure(self._get()) > self._most:
            self._note.site = self._line

    def _trace(self, frame: types.FrameType, event: str, _: Any) -> Any:
        if self._note is None or self._note.site is not None or frames.owner(frame) is not frames.Owner.USER:
            return None
        self._check_line()
        # After a return, the caller's line goes on.
        running = frame.f_back if event == "return" else frame
        if running is not None and frames.owner(running) is frames.Owner.USER:
            self._line = site_at(running.f_code, running.f_lineno)
        return self._trace
