"""The script's live objects, written so that a worker can load them without running the script again."""

from __future__ import annotations

import contextlib
import copyreg
import io
import os
import pickle
import sys
import threading
import types
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any, NoReturn

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from .._adapter import frames
from .._pickling import pickler_class

# dpcheck's own stand-ins for the script's methods carry the real one under this name.
ORIGINAL = "_dpcheck_original"

_HEAP_TYPE = 1 << 9
_LOCKS: dict[type, Callable[[], Any]] = {type(new()): new for new in (threading.Lock, threading.RLock)}


class Missing:
    """Stands for what cannot leave its process, such as a logger's connection. Most models never touch it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise RuntimeError(f"the script's {self._name} could not be captured")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    __call__ = __iter__ = __next__ = __getitem__ = _refuse


class Loading:
    """What the functions below resolve to. One thread loads at a time."""

    root: Any = None
    place: Callable[[torch.device], torch.device]


def _part(path: str) -> Any:
    found = Loading.root
    for name in filter(None, path.split(".")):
        found = getattr(found, name)
    return found


def _device(name: str) -> torch.device:
    return Loading.place(torch.device(name))


def _itself(value: Any) -> Any:
    return value


def _lock(reentrant: bool) -> Any:
    return threading.RLock() if reentrant else threading.Lock()


def _world() -> Any:
    return torch.distributed.group.WORLD


def _scripted(data: bytes) -> Any:
    jit: Any = torch.jit
    return jit.load(io.BytesIO(data), map_location="cpu")


def _is_named(cls: type) -> bool:
    return getattr(sys.modules.get(cls.__module__), cls.__qualname__, None) is cls


def _reduce_torch(value: Any) -> Any:
    if type(value) is torch.Tensor and value.layout == torch.strided and not value.is_nested:
        # A batch is often a view of the whole data set.
        if value.untyped_storage().nbytes() > max(4 * value.nbytes, 1 << 20):
            return _itself, (value.detach().clone().requires_grad_(value.requires_grad),)
    elif isinstance(value, torch.device):
        return _device, (str(value),)
    elif isinstance(value, torch.jit.ScriptModule):
        written = io.BytesIO()
        torch.jit.save(value, written)
        return _scripted, (written.getvalue(),)
    elif isinstance(value, torch.distributed.ProcessGroup) and value.size() == torch.distributed.get_world_size():
        return _world, ()
    elif isinstance(value, DistributedDataParallel):
        return Missing, ("DistributedDataParallel",)
    return NotImplemented


def _reduce_stubborn(value: Any) -> Any:
    if type(value) in _LOCKS:
        return _lock, (_LOCKS[type(value)] is threading.RLock,)
    try:
        return value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    except Exception:
        # Some classes refuse only because plain pickle could not restore them.
        if hasattr(value, "__dict__") and all(base.__flags__ & _HEAP_TYPE for base in type(value).__mro__[:-1]):
            return copyreg.__newobj__, (type(value),), vars(value)  # type: ignore[attr-defined]
        return Missing, (type(value).__name__,)


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    """`catch_warnings` would forget which ones were shown, and the script's own would then come again and again."""
    filters: Any = warnings.filters
    filters.insert(0, ignoring := ("ignore", None, Warning, None, 0))
    try:
        yield
    finally:
        filters.remove(ignoring)


@contextlib.contextmanager
def _own_code_by_value(cloudpickle: Any) -> Iterator[None]:
    """Importing the script's modules again would repeat their work, and lose what the script has set in them."""
    homes = tuple(os.path.join(os.path.realpath(folder), "") for folder in (sys.path[0], "."))
    modules = {
        module.__name__: module
        for module in list(sys.modules.values())
        if type(module) is types.ModuleType
        and (file := vars(module).get("__file__") or "").endswith(".py")
        and frames.owner_of(file) is frames.Owner.USER
        and (os.path.realpath(file).startswith(homes) or module.__name__ == "__mp_main__")
        and module.__name__ in sys.modules.keys() - cloudpickle.list_registry_pickle_by_value()
    }
    for module in modules.values():
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules.values():
            cloudpickle.unregister_pickle_by_value(module)


def dump(value: Any, file: IO[bytes], parts: Mapping[int, str] | None = None) -> None:
    """`parts` names, by id, the model's modules and parameters, which are then written as references."""
    import cloudpickle

    base: Any = pickler_class(cloudpickle)

    def reducer_override(pickler: Any, one: Any) -> Any:
        if parts and id(one) in parts:
            return _part, (parts[id(one)],)
        if isinstance(one, types.FunctionType) and ORIGINAL in vars(one):
            return _itself, (vars(one)[ORIGINAL],)
        # torch wraps an optimiser's `step` to call its hooks, ours among them, and does so again after loading.
        if isinstance(one, types.FunctionType) and vars(one).get("hooked") and "__wrapped__" in vars(one):
            return _itself, (vars(one)["__wrapped__"],)
        if isinstance(one, type) and _is_named(one):
            # So that every rank's copy of a class loads as the same class.
            name = f"{one.__module__}.{one.__qualname__}"
            cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS.setdefault(one, name)
        for reduce in (lambda _: base.reducer_override(pickler, one), _reduce_torch):
            if (reduced := reduce(one)) is not NotImplemented:
                return reduced
        known = isinstance(one, (type, types.FunctionType)) or type(one) in base.dispatch_table
        return NotImplemented if known and not isinstance(one, io.IOBase) else _reduce_stubborn(one)

    pickler = type("Pickler", (base,), {"reducer_override": reducer_override})
    with _own_code_by_value(cloudpickle), _without_warnings(), torch.inference_mode(False):
        torch.save(value, file, types.SimpleNamespace(Pickler=pickler, __name__=""), pickle.HIGHEST_PROTOCOL)


def load(
    path: str,
    place: Callable[[torch.device], torch.device],
    root: nn.Module | None = None,
    keep_device_names: bool = False,
) -> Any:
    """From the private folder that this user's own `exec` has just filled. `place` says where each device now is."""
    Loading.root, Loading.place = root, _itself if keep_device_names else place

    def restore(storage: Any, location: str) -> Any:
        device = place(torch.device(location))
        return storage if device.type == "cpu" else torch.serialization.default_restore_location(storage, str(device))

    try:
        with _without_warnings():
            return torch.load(path, restore, weights_only=False)
    finally:
        Loading.root = None
