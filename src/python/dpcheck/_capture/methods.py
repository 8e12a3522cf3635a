"""Scripts often call a method of their model, such as `loss`, that is not `forward`. This finds and watches them."""

from __future__ import annotations

import dataclasses
import dis
import functools
import inspect
import sys
import traceback
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

import torch
from torch import nn

from .._adapter import frames
from .snapshot import ORIGINAL

# Takes the module, the method's name, the call itself, and its arguments.
OnCall = Callable[[nn.Module, str, Callable[[], Any], tuple[Any, ...], dict[str, Any]], Any]


def redirected_method(module: nn.Module) -> str:
    """Lightning sends `training_step` through the wrapper by putting a closure in the place of `forward`."""
    forward = vars(module).get("forward")
    return str(inspect.getclosurevars(forward).nonlocals.get("method_name", "")) if inspect.isfunction(forward) else ""


def _methods_running() -> list[tuple[FrameType, nn.Module]]:
    """Outermost first."""
    found = []
    for frame, _ in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        if code.co_argcount and frames.owner(frame) in (frames.Owner.USER, frames.Owner.LIBRARY):
            own = frame.f_locals.get(code.co_varnames[0])
            if isinstance(own, nn.Module) and code.co_name != "__init__":
                found.append((frame, own))
    return found[::-1]


@dataclasses.dataclass
class Missed:
    """A method's first call, which was under way when the method was found."""

    frame: FrameType
    module: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    training: bool


def _missed(frame: FrameType, module: nn.Module) -> Missed | None:
    """Nothing if the method has given its parameters other values by now."""
    code, values = frame.f_code, frame.f_locals
    names, rest, keywords, _ = inspect.getargvalues(frame)
    for step in dis.get_instructions(code):
        stored = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        is_store = step.opname.startswith(("STORE_FAST", "STORE_DEREF", "DELETE_FAST"))
        if step.offset < frame.f_lasti and is_store and not {*names, rest, keywords}.isdisjoint(stored):
            return None
    args = (*(values[name] for name in names[1 : code.co_argcount]), *values.get(rest or "", ()))
    kwargs = {name: values[name] for name in names[code.co_argcount :]} | values.get(keywords or "", {})
    return Missed(frame, module, args, kwargs, torch.is_grad_enabled())


class Methods:
    def __init__(self, on_call: OnCall) -> None:
        self._on_call = on_call
        self.missed: Missed | None = None
        self._loops: set[CodeType] = set()  # methods that train, and so are the script and not the model

    def watch(self, cls: type, name: str) -> bool:
        original = inspect.getattr_static(cls, name, None)
        if not inspect.isfunction(original) or ORIGINAL in vars(original):
            return inspect.isfunction(original)

        @functools.wraps(original)
        def method(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if inspect.unwrap(original).__code__ in self._loops:
                return original(module, *args, **kwargs)
            entry = "" if name == "forward" else name
            return self._on_call(module, entry, lambda: original(module, *args, **kwargs), args, kwargs)

        vars(method)[ORIGINAL] = original
        setattr(cls, name, method)
        return True

    def discover(self, called: nn.Module, is_wrapped: bool) -> bool:
        """Whether a method is making this call, and will be captured whole from its next call on."""
        for frame, module in _methods_running():
            is_part = any(part is called for part in module.modules()) and (is_wrapped or module is not called)
            if is_part and frame.f_code not in self._loops and self.watch(type(module), frame.f_code.co_name):
                if self.missed is None or self.missed.frame is not frame:
                    self.missed = _missed(frame, module)
                return True
        return False

    def note_backward(self) -> None:
        self.missed = None
        self._loops.update(frame.f_code for frame, _ in _methods_running())
