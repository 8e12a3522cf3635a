"""Virtual environments in the cache. The user's own is never changed."""

import os
from pathlib import Path

import debian

from dpcheck._package import SetupError
from dpcheck._setup import cache
from dpcheck._setup.interpreter import OLDEST_TORCH, Interpreter, inspect

PINNED_TORCH = "2.11.0"


def is_complete(folder: Path) -> bool:
    """A virtual environment dies with the Python that made it."""
    return (folder / "complete").exists() and (folder / "bin/python").exists()


def provide(base: Interpreter, folder: Path, what: str, *requirements: str) -> Interpreter:
    if not is_complete(folder):
        with cache.lock("install"):
            if not is_complete(folder):
                debian.require(*["python3-venv"] * ("ensurepip" in base.absent))
                cache.say(f"installing {what} into {folder}")
                search_path = os.environ.pop("PYTHONPATH", None)  # pip would take what lies there for installed
                base.make_environment(folder).install(*requirements)
                os.environ.update({"PYTHONPATH": search_path} if search_path else {})
                (folder / "complete").touch()
    if python := inspect(folder / "bin/python"):
        return python
    raise SetupError(f"{folder} is damaged: delete it and try again")


def starting_python() -> Interpreter:
    python = inspect(os.getenv("DPCHECK_PYTHON") or "python3")
    assert python, "it runs this program"
    return python


def python_with_torch() -> Interpreter:
    users = starting_python()
    if os.getenv("DPCHECK_PYTHON") and not users.torch:
        raise SetupError(f"DPCHECK_PYTHON is {os.environ['DPCHECK_PYTHON']}, which is not a Python that has torch")
    if users.torch and (users.torch.minor >= OLDEST_TORCH or os.getenv("DPCHECK_PYTHON")):
        return users
    if users.torch:
        cache.say(
            "your torch {} is older than {}.{}, so dpcheck uses its own".format(users.torch.version, *OLDEST_TORCH)
        )
    folder = cache.folder() / f"torch-{PINNED_TORCH}"
    wanted = f"torch {PINNED_TORCH} (about 5 GB)", f"torch=={PINNED_TORCH}", "numpy", "cloudpickle", "pytest"
    own = provide(users, folder, *wanted)
    if users.torch and own.torch == users.torch:
        cache.say("ignoring PYTHONPATH, which holds that torch")
        os.environ["PYTHONPATH"] = ""
        own = provide(users, folder, *wanted)
    if not own.torch:
        raise SetupError(f"{folder} is damaged: delete it and try again")
    return own
