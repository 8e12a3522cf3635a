"""Whichever model of the script is being called, as the engine's Model."""

from __future__ import annotations

import dis
import inspect
import itertools
import os
import types
from collections.abc import Callable
from typing import Any

from torch import nn

from .._adapter import frames, state
from .._adapter.routing import RoutedModel
from .._adapter.values import Call
from .._schema import Repair
from .run import Run

Route = Callable[[Any, tuple[Any, ...], dict[str, Any], Callable[[], Any]], Any]

_STORES = ("STORE_ATTR", "STORE_SUBSCR", "STORE_DEREF", "STORE_GLOBAL")


def _storing_line(hook: Any) -> frames.Place | None:
    """Of a forward hook of the user's that returns nothing, and so can only keep what it sees."""
    function = hook if inspect.isroutine(hook) else getattr(hook, "func", type(hook).__call__)
    code = getattr(function, "__code__", None)
    if code is None or frames.owner_of(code.co_filename) is not frames.Owner.USER:
        return None
    steps = list(dis.get_instructions(code))
    returned = [
        before if one.opname == "RETURN_VALUE" else one
        for before, one in itertools.pairwise(steps)
        if one.opname.startswith("RETURN_")
    ]
    if code.co_name != "<lambda>" and any("CONST" not in one.opname or one.argval is not None for one in returned):
        return None
    offset = next((one.offset for one in steps if one.opname in _STORES or one.argval == "append"), 0)
    line = next(line for start, end, line in code.co_lines() if start <= offset < end)
    return os.fsencode(frames.file_of(code.co_filename)), line or code.co_firstlineno, code.co_name, ""


def unwrapped(module: nn.Module) -> Any:
    """Stands for the wrapper of a model that has none."""
    return types.SimpleNamespace(module=module, device_ids=[])


class LiveModel(RoutedModel):
    def __init__(self, run: Run, on_call: Route) -> None:
        super().__init__(run.session, run.trial)
        self._on_call, self._split_axis = on_call, run.settings.split_axis

    def route(self, wrapper: Any, args: tuple[Any, ...], kwargs: dict[str, Any], original: Callable[[], Any]) -> Any:
        return self._on_call(wrapper, args, kwargs, original)

    def through_session(self, args: tuple[Any, ...], kwargs: dict[str, Any], original: Callable[[], Any]) -> Any:
        for path, part in self.wrapper.module.named_modules() if self.settings.provenance else ():
            for place in filter(None, map(_storing_line, part._forward_hooks.values())):
                self.session.note("state_written", f"a forward hook on {path or 'the model'}", place)
        return self.session.route(self._call(args, kwargs), original)

    def forward_replicas(self, calls: list[Call]) -> Any:
        if Repair.KEEP_STATE not in self.settings.repairs:
            return super().forward_replicas(calls)
        # Such a hook is to see the whole batch alone.
        hooks = {part: part._forward_hooks for part in self.wrapper.module.modules()}
        for part, own in hooks.items():
            part._forward_hooks = type(own)((key, hook) for key, hook in own.items() if not _storing_line(hook))
        try:
            return super().forward_replicas(calls)
        finally:
            for part, own in hooks.items():
                part._forward_hooks = own

    def split_axis(self) -> int:
        return int(self.wrapper.dim) if isinstance(self.wrapper, nn.DataParallel) else self._split_axis

    def save_state(self) -> Callable[[], None]:
        return state.save_module(self.wrapper.module)
