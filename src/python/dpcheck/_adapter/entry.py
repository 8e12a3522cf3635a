"""Sends a method other than `forward` through the wrapper, as if it were `forward`."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

from torch import nn


class Entry:
    def __init__(self, module: nn.Module, name: str, wrapped: Callable[[], Any]) -> None:
        self.method: Callable[..., Any] = getattr(module, name)
        self._routing = False
        self._thread = threading.local()
        base = type(module)
        own_forward, own_method = base.forward, getattr(base, name)

        def run(replica: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            self._thread.inside = True
            try:
                return own_method(replica, *args, **kwargs)
            finally:
                self._thread.inside = False

        def reroute(own: Callable[..., Any], is_forward: bool, is_entry: bool) -> Callable[..., Any]:
            @functools.wraps(own)
            def method(replica: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
                if self.inside() or not (is_forward if self._routing else is_entry):
                    return own(replica, *args, **kwargs)
                if self._routing:
                    return run(replica, *args, **kwargs)
                self._routing = True
                try:
                    return wrapped()(*args, **kwargs)
                finally:
                    self._routing = False

            return method

        methods = {name: reroute(own_method, False, True), "forward": reroute(own_forward, True, name == "forward")}
        module.__class__ = type(base.__name__, (base,), methods)

    def inside(self) -> bool:
        """Whether this thread is in the method, which may well call the module again."""
        return bool(getattr(self._thread, "inside", False))
