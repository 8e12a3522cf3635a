"""Storages and legacy tensor types, whose bindings go to CUDA's allocator or are missing from CPU-only builds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ._library import refuse

_LEGACY_NAMES = ("Double", "Float", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")

_StorageBase: Any = torch.UntypedStorage.__mro__[1]


def new_storage(cls: type, *args: Any, device: Any = None, **kwargs: Any) -> Any:
    if device is None:
        return _StorageBase.__new__(cls, *args, **kwargs)
    if torch.device(device).type != "cuda":
        return _StorageBase.__new__(cls, *args, device=device, **kwargs)
    content = args[0] if args else kwargs.get("size", 0)
    if isinstance(content, int):
        return torch.empty(content, dtype=torch.uint8, device=device).untyped_storage()
    return torch.tensor(list(content), dtype=torch.uint8, device=device).untyped_storage()


def resize_storage(storage: torch.UntypedStorage, size: int) -> Any:
    if storage.device.type != "cuda":
        return _StorageBase.resize_(storage, size)
    holder = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    torch.ops.dpcheck_virtual_gpu.resize_storage(holder, size)
    return storage


class _LegacyType(type):
    """The class of torch.cuda.FloatTensor and its like."""

    host: Any
    dtype: torch.dtype

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch.Tensor) and value.is_cuda and value.dtype == cls.dtype

    def __call__(cls, *args: Any, device: Any = "cuda") -> Any:
        if len(args) == 1 and isinstance(args[0], cls):
            return args[0].view_as(args[0])
        return cls.host(*args).to(device)


def legacy_types() -> dict[str, type]:
    hosts = {f"{name}Tensor": getattr(torch, f"{name}Tensor") for name in _LEGACY_NAMES}
    shared = {"__module__": "torch.cuda", "is_cuda": True, "is_sparse": False, "layout": torch.strided}
    return {name: _LegacyType(name, (), {"host": host, "dtype": host.dtype, **shared}) for name, host in hosts.items()}


def accepting_legacy_types(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps Tensor.type."""

    def convert(tensor: torch.Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(dtype, str) and dtype.startswith("torch.cuda."):
            dtype = getattr(torch.cuda, dtype.removeprefix("torch.cuda."), dtype)
        if isinstance(dtype, _LegacyType):
            return tensor.to(tensor.device if tensor.is_cuda else "cuda", dtype.dtype)
        return original(tensor, dtype, *args, **kwargs)

    return convert


def refusing_legacy_default(original: Callable[[Any], None]) -> Callable[[Any], None]:
    """Wraps torch.set_default_tensor_type. set_default_device is no substitute: it misses DataParallel's threads."""

    def set_default(kind: Any) -> None:
        if isinstance(kind, _LegacyType) or (isinstance(kind, str) and kind.startswith("torch.cuda.")):
            refuse("a CUDA default tensor type in a CPU-only build of torch")
        original(kind)

    return set_default
