"""Sees what is written to an open file."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..virtual_gpu._rebind import around


def spy_on_writes(file: Any, see: Callable[[Any], None]) -> None:
    def write(original: Callable[[Any], int], data: Any) -> int:
        see(data)
        written = original(data)
        file.flush()  # the hook keeps the file alive, and a script may count on its being closed at once
        return written

    around(file, "write", write)
