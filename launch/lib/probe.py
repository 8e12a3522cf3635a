"""Answers the launchers' questions about this interpreter, without the seconds that importing torch takes."""

import importlib.util
import os
import sys


def absent(*modules: str) -> "list[str]":
    return [name for name in modules if importlib.util.find_spec(name) is None]


def describe() -> "list[str]":
    """The interpreter and its ABI; then torch's folder and version, if it has torch."""
    lines = [sys.executable, str(sys.implementation.cache_tag)]
    spec = importlib.util.find_spec("torch")
    if spec is not None and spec.origin is not None:
        folder = os.path.dirname(spec.origin)
        with open(os.path.join(folder, "version.py")) as file:
            version = next(line for line in file if line.startswith("__version__"))
        lines += [folder, version.split("=")[1].strip(" '\"\n")]
    return lines


def debian_packages() -> "list[str]":
    """Debian splits these off from Python."""
    import sysconfig

    python = f"python{sys.version_info.major}.{sys.version_info.minor}"
    has_headers = os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h"))
    return [] if has_headers else [f"{python}-dev"]


if __name__ == "__main__":
    question, *names = sys.argv[1:]
    print(*{"describe": describe, "packages": debian_packages, "absent": absent}[question](*names), sep="\n")
