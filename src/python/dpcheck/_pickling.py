"""Pickles the objects given to `dpcheck.check`, for the worker processes."""

from __future__ import annotations

import contextlib
import importlib.machinery
import io
import pickle
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, ModuleType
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


def _code_in_file(file: str, rebuild: Any, arguments: tuple[Any, ...]) -> Any:
    return rebuild(*arguments).replace(co_filename=file)


def pickler_class(cloudpickle: Any) -> Any:
    """Newer versions of cloudpickle drop the file names of code, and findings need them."""

    def reduce_code(code: CodeType) -> tuple[Any, ...]:
        return _code_in_file, (code.co_filename, *cloudpickle.Pickler.dispatch_table[CodeType](code))

    table = {**cloudpickle.Pickler.dispatch_table, CodeType: reduce_code}
    return type("Pickler", (cloudpickle.Pickler,), {"dispatch_table": table})


def _dumps(cloudpickle: Any, value: Any) -> bytes:
    written = io.BytesIO()
    pickler_class(cloudpickle)(written).dump(value)
    return written.getvalue()


def write_scenario(path: str, names: Mapping[str, Any]) -> None:
    """Pickles each object separately, so that the TypeError can name the one that cannot be pickled."""
    import cloudpickle  # Only live objects need it.

    pickles = {}
    with _by_value(cloudpickle, list(names.values())):
        for name, value in names.items():
            try:
                pickles[name] = _dumps(cloudpickle, value)
            except Exception as error:
                hint = "pass a function that builds it"
                raise TypeError(f"`{name}` cannot be sent to a worker process ({error}); {hint}") from error
    with open(path, "wb") as file:
        pickle.dump((sys.path, pickles), file)
