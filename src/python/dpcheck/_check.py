"""Checking live objects, from scripts, notebooks and tests."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from . import _command, _pickling
from ._result import Result

if TYPE_CHECKING:
    from torch import nn


def check(
    model: nn.Module | Callable[..., nn.Module],
    batches: Iterable[Any] | Callable[[], Iterable[Any]],
    step: Callable[..., Any] | None = None,
    *,
    wrap: Callable[[nn.Module, str, list[int]], nn.Module] | None = None,
    shard: Callable[[Any, int, int], Any] | None = None,
    collate: Callable[[list[Any]], Any] | None = None,
    batch_dim: int = 0,
    strategies: str | Sequence[str] | None = None,
    steps: int | None = None,
    hard_splits: bool = True,
    accept: str | Sequence[str] | None = None,
    expect: str | Sequence[str] | None = None,
    gpus: int | Sequence[int] | None = None,
    devices: str = "auto",
    gpu_memory: int | str | None = None,
    seed: int = 0,
    timeout: float | None = None,
    name: str | None = None,
) -> Result:
    """Runs the batches on the CPU, one GPU and several, in other processes, and returns what it found.

    The arguments are a scenario's names and the command's options. `model` and `batches` may be the things
    themselves, or functions that make them. Nothing of the caller's is changed.
    """
    names: dict[str, Any] = {
        "model": model,
        "batches": batches,
        "step": step,
        "wrap": wrap,
        "shard": shard,
        "collate": collate,
    }
    names |= {"batch_dim": batch_dim, "strategies": strategies, "steps": steps, "hard_splits": hard_splits}
    names |= {"accept": accept, "expect": expect}
    options = {
        "name": name or getattr(model, "__name__", type(model).__name__),
        "gpus": ",".join(map(str, gpus)) if isinstance(gpus, Iterable) else gpus,
        "devices": devices,
        "gpu-memory": gpu_memory,
        "seed": seed,
        "timeout": timeout,
    }
    with tempfile.TemporaryDirectory(prefix="dpcheck-") as folder:
        path = os.path.join(folder, "scenario")
        _pickling.write_scenario(path, names)
        given = [f"--{option}={value}" for option, value in options.items() if value is not None]
        return _command.run(["--pickled", path, *given])[0]


def assert_consistent(
    model: nn.Module | Callable[..., nn.Module],
    batches: Iterable[Any] | Callable[[], Iterable[Any]],
    step: Callable[..., Any] | None = None,
    **options: Any,
) -> Result:
    """As `check`, but raises an AssertionError with the report unless the check passed."""
    __tracebackhide__ = True
    result = check(model, batches, step, **options)
    if not result:
        raise AssertionError(f"\n{result}")
    return result
