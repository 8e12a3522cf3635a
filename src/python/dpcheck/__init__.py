"""Checks that a PyTorch model computes the same on several GPUs as on one, and says why not."""

from __future__ import annotations

TYPE_CHECKING = False  # The command starts through this package, and importing typing would slow it down.
if TYPE_CHECKING:
    from ._check import assert_consistent, check
    from ._result import Finding, Result, Run

__all__ = ["Finding", "Result", "Run", "assert_consistent", "check"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'dpcheck' has no attribute {name!r}")
    from . import _check, _result

    return getattr(_result if name[0].isupper() else _check, name)


def __dir__() -> list[str]:
    return __all__
