"""Ways to replace a name in someone else's package."""

from __future__ import annotations

import functools
import importlib.abc
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def assign(owner: object, **values: object) -> None:
    for name, value in values.items():
        setattr(owner, name, value)


def rebind(owner: object, **values: object) -> None:
    """As `assign`, and also in each loaded torch module that has imported the old value under the same name."""
    modules = [vars(module) for name, module in sys.modules.copy().items() if name.startswith("torch.") and module]
    for name, value in values.items():
        old = getattr(owner, name, None)
        setattr(owner, name, value)
        if old is not None:
            for namespace in modules:
                if namespace.get(name) is old:
                    namespace[name] = value


def _wrapped(original: Callable[..., Any], replacement: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    return patched


def around(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """`replacement` takes the original function, and then its arguments."""
    setattr(owner, name, _wrapped(getattr(owner, name), replacement))


def around_everywhere(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """Also where torch's other modules have imported it."""
    rebind(owner, **{name: _wrapped(getattr(owner, name), replacement)})


class _Watcher(importlib.abc.MetaPathFinder):
    def __init__(self, name: str, adapt: Callable[[ModuleType], None]) -> None:
        self._name, self._adapt, self._searching = name, adapt, False

    def find_spec(self, fullname: str, *_: Any) -> ModuleSpec | None:
        if fullname != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(fullname)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_adapt(module: ModuleType) -> None:
            execute(module)
            self._adapt(module)

        assign(spec.loader, exec_module=execute_and_adapt)
        return spec


def when_imported(name: str, adapt: Callable[[ModuleType], None]) -> None:
    """Calls `adapt` on the module once it is imported, without importing it here."""
    if name in sys.modules:
        adapt(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Watcher(name, adapt))
