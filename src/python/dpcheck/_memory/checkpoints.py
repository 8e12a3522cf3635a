"""A prediction neither reads large checkpoints nor writes them."""

from __future__ import annotations

import contextlib
import os
import zipfile
from collections.abc import Callable
from typing import Any

import torch

from .._live.leaves import tensors
from .._torch_names import Hook
from ..virtual_gpu._rebind import around, when_imported

_LARGE_FILE = 32 << 20
_LARGE_TENSOR = 1 << 16


def _is_large(saved: Any) -> bool:
    reals = tensors(saved.state_dict() if isinstance(saved, torch.nn.Module) else saved).values()
    return sum(one.numel() * one.element_size() for one in reals if one.is_floating_point()) > _LARGE_FILE


def _map(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    storage = original(*args, **kwargs)
    if storage.nbytes() > _LARGE_FILE:
        torch.ops.dpcheck_virtual_gpu.add_checkpoint(torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage))
    return storage


def _load(original: Callable[..., Any], f: Any, *args: Any, **kwargs: Any) -> Any:
    is_file = isinstance(f, (str, os.PathLike)) and os.path.isfile(f)
    if is_file and os.path.getsize(f) > _LARGE_FILE and zipfile.is_zipfile(f):
        kwargs["mmap"] = True
    return original(f, *args, **kwargs)


def _save(original: Callable[..., None], obj: Any, *args: Any, **kwargs: Any) -> None:
    """The file gets holes in place of the values."""
    with torch.serialization.skip_data() if _has_model(obj) else contextlib.nullcontext():
        original(obj, *args, **kwargs)


def _has_model(saved: Any) -> bool:
    """Data that a script prepares on the host, to read it back, is written as it is."""
    return _is_large(saved) and torch.cuda.memory_allocated() > 0


def _save_safetensors(original: Callable[..., None], tensors: dict[str, Any], *args: Any, **kwargs: Any) -> None:
    if _has_model(tensors):
        tensors = {name: one for name, one in tensors.items() if one.numel() < _LARGE_TENSOR}
    original(tensors, *args, **kwargs)


def _save_shards(_original: Any, *_: Any, checkpoint_id: Any = None, **__: Any) -> None:
    if checkpoint_id is not None:
        os.makedirs(checkpoint_id, exist_ok=True)


def install() -> None:
    map_file = torch.UntypedStorage.from_file
    torch.UntypedStorage.from_file = staticmethod(lambda *args, **kwargs: _map(map_file, *args, **kwargs))  # type: ignore[assignment, method-assign]
    Hook.LOAD.wrap(_load)
    Hook.SAVE.wrap(_save)
    Hook.SAVE_SHARDS.wrap(_save_shards)
    when_imported("safetensors.torch", lambda module: around(module, "save_file", _save_safetensors))
