"""Live objects on their way to fresh workers."""

from __future__ import annotations

import contextlib
import importlib.machinery
import pickle
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any


def _is_unreachable(module: ModuleType) -> bool:
    """Whether a fresh interpreter would not find it, as with pytest's `--import-mode=importlib`."""
    file, name = getattr(module, "__file__", None), module.__name__
    if name == "__main__" or file is None or "site-packages" in file:
        return False
    return importlib.machinery.PathFinder.find_spec(name.partition(".")[0], sys.path) is None


@contextlib.contextmanager
def _by_value(cloudpickle: Any, values: list[Any]) -> Iterator[None]:
    names = {getattr(value, "__module__", None) for value in values} - set(cloudpickle.list_registry_pickle_by_value())
    modules = [sys.modules[name] for name in names if name in sys.modules and _is_unreachable(sys.modules[name])]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def write_scenario(path: str, names: Mapping[str, Any]) -> None:
    """Each name is pickled by itself, so that one that cannot travel can be named in the TypeError."""
    import cloudpickle  # Only live objects need it.

    pickles = {}
    with _by_value(cloudpickle, list(names.values())):
        for name, value in names.items():
            try:
                pickles[name] = cloudpickle.dumps(value)
            except Exception as error:
                hint = "pass a function that builds it"
                raise TypeError(f"`{name}` cannot be sent to a worker process ({error}); {hint}") from error
    with open(path, "wb") as file:
        pickle.dump((sys.path, pickles), file)
