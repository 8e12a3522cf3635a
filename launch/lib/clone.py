"""Sets a clone up for one goal, and prints the shell's variables for it.

command ARGUMENT...   what `dpcheck ARGUMENT...` needs
tests                 everything
configuration         a build tree with nothing built
tools FILE            a virtual environment with those requirements
packages NAME...      Debian's, if they can be had
"""

import os
import shlex
import shutil
from pathlib import Path

import debian
import environments

from dpcheck._setup import cache, compiler
from dpcheck._setup.interpreter import Interpreter

ROOT = Path(__file__).resolve().parents[2]


def _holds(file: Path, *texts: str) -> bool:
    return file.exists() and file.read_text() in texts


class Tree:
    """One for each clone and interpreter."""

    def __init__(self, python: Interpreter) -> None:
        assert python.torch
        self.python, self.torch = python, python.torch
        self.folder = cache.folder() / "builds" / cache.digest(ROOT, python.path, self.torch.folder, os.uname().machine)
        self._toolchain = f"{python.abi} {self.torch.build} {os.getenv('CXX', '')}"

    def _sources(self) -> str:
        return cache.digest(self._toolchain, cache.fingerprint(ROOT / "CMakeLists.txt", ROOT / "src"))

    def has(self, target: str) -> bool:
        sources = self._sources()
        stamps = f"{sources} {target}", f"{sources} all"
        return (self.folder / "bin/dpcheck").exists() and _holds(self.folder / "built-from", *stamps)

    def configure(self, with_tests: bool) -> None:
        headers = debian.HEADERS | ({"gtest/gtest.h": "libgtest-dev"} if with_tests else {})
        with cache.lock("install"):
            debian.require(*self.python.missing_packages(), *debian.lacking(headers))
        compiler.use_build_tools(self.python)
        # Another torch's headers may be older than our objects, so their dates prove nothing.
        if not _holds(self.folder / "built-with", self._toolchain):
            shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "built-with").write_text(self._toolchain)
        tests = "ON" if with_tests else "OFF"
        compiler.configure(ROOT, self.folder, Python_EXECUTABLE=self.python.path, DPCHECK_BUILD_TESTS=tests)

    def build(self, target: str, with_tests: bool = False) -> None:
        sources = self._sources()  # first, so that an edit during the build makes it stale
        self.configure(with_tests)
        is_first = not (self.folder / "built-from").exists()
        what = "a first build takes some minutes" if is_first else "only what has changed, or was not needed before"
        cache.say(f"building for torch {self.torch.version}; {what}")
        (self.folder / "built-from").unlink(missing_ok=True)
        compiler.build(self.folder, target)
        (self.folder / "built-from").write_text(f"{sources} {target}")


def _use_modules(python: Interpreter, *names: str) -> None:
    if absent := [name for name in names if name in python.absent]:
        os.environ["PYTHONPATH"] = ":".join(filter(None, [os.getenv("PYTHONPATH"), str(python.modules(*absent))]))


def _command(tree: Tree, arguments: tuple[str, ...]) -> None:
    has_gpu = os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/dxg")
    target = "scripts" if arguments[:1] == ("exec",) and not has_gpu else "all"
    if not tree.has(target):
        with cache.lock(tree.folder.name):
            if not tree.has(target):  # another rank may have built it meanwhile
                tree.build(target)
    if arguments[:1] in (("exec",), ("replay",)):
        _use_modules(tree.python, "cloudpickle", "numpy")


def _set_up(goal: str, arguments: tuple[str, ...]) -> dict[str, object]:
    if goal == "packages":
        with cache.lock("install"):
            debian.try_to_install(*arguments)
        return {}
    if goal == "tools":
        folder = cache.folder() / f"lint-{cache.digest(Path(arguments[0]).read_text())}"
        environments.provide(environments.starting_python(), folder, "the linters", "-r", arguments[0])
        return {"tools": folder}
    tree = Tree(environments.python_with_torch())
    if goal == "command":
        _command(tree, arguments)
    elif goal == "configuration":
        with cache.lock(tree.folder.name):
            tree.configure(with_tests=True)
    else:
        with cache.lock(tree.folder.name):
            tree.build("all", with_tests=True)
            debian.offer_mpi()
        _use_modules(tree.python, "cloudpickle", "numpy", "pytest")
    return {"python": tree.python.path, "build": tree.folder, "jobs": compiler.job_count()}


def main(goal: str, *arguments: str) -> None:
    before = dict(os.environ)
    for name, value in _set_up(goal, arguments).items():
        print(f"{name}={shlex.quote(str(value))}")
    for name in ("PATH", "PYTHONPATH"):
        if os.getenv(name) != before.get(name):
            print(f"export {name}={shlex.quote(os.getenv(name, ''))}")
