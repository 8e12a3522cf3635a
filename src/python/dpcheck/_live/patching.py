"""Hooks on torch's and Python's own functions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


def around(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """`replacement` takes the original function, and then its arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    setattr(owner, name, patched)


def spy_on_writes(file: Any, see: Callable[[Any], None]) -> None:
    def write(original: Callable[[Any], int], data: Any) -> int:
        see(data)
        return original(data)

    around(file, "write", write)
