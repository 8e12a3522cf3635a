"""Spares workers the import of torch._dynamo, which takes as long as that of torch itself.

Workers compile nothing, yet DDP and checkpointing import the compiler, only to tell it to keep out. Whatever is not
foreseen here imports the real thing, so another version of torch can only be slower.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import mmap
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

_NAME = "torch._dynamo"


class _StandIn:
    def __init__(self, module: str, **known: Any) -> None:
        vars(self).update(known, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self._module), name)


@contextlib.contextmanager
def standing_in() -> Iterator[None]:
    """For the constructor of DDP."""
    stand_in = _StandIn(
        _NAME,
        utils=_StandIn(f"{_NAME}.utils", get_optimize_ddp_mode=lambda: "ddp_optimizer"),
        trace_rules=_StandIn(
            f"{_NAME}.trace_rules", LEGACY_MOD_INLINELIST=set(), get_legacy_mod_inlinelist=functools.cache(set)
        ),
    )
    vars(torch).setdefault("_dynamo", stand_in)
    try:
        yield
    finally:
        if vars(torch).get("_dynamo") is stand_in:
            del vars(torch)["_dynamo"]


def leave_undecorated() -> None:
    """torch looks for this attribute before it asks the compiler for a guarded copy of the function."""
    for decorated in (checkpoint, getattr(DistributedDataParallel, "_inside_ddp_forward", checkpoint)):
        function = inspect.unwrap(decorated)
        vars(function)["__dynamo_disable"] = function


class Demand:
    """Once one worker has needed the compiler after all, their parent imports it for those to come."""

    def __init__(self) -> None:
        self._needed = mmap.mmap(-1, 1)  # shared with every child
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if name == _NAME:
            self._needed[0] = 1

    def meet(self) -> None:
        if self._needed[0]:
            importlib.import_module(_NAME)
