"""Hooks on torch's and Python's own functions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..virtual_gpu._rebind import rebind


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


def spy_on_writes(file: Any, see: Callable[[Any], None]) -> None:
    def write(original: Callable[[Any], int], data: Any) -> int:
        see(data)
        return original(data)

    around(file, "write", write)
