"""A Python and its torch, and modules for it that stay out of its environment."""

from __future__ import annotations

import dataclasses
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from . import cache, steps

OLDEST_TORCH = (2, 9)

_QUESTIONS = """
import importlib.util, json, sys, sysconfig
torch = importlib.util.find_spec("torch")
absent = [name for name in "cloudpickle ensurepip numpy pip pytest".split() if not importlib.util.find_spec(name)]
print(json.dumps([sys.executable, "%d.%d" % sys.version_info[:2], sysconfig.get_config_var("SOABI"),
                  sysconfig.get_path("include"), absent, torch and torch.origin]))
"""


@dataclasses.dataclass(frozen=True)
class Torch:
    folder: Path
    version: str  # as it spells it, such as 2.11.0+cu130
    build: str  # tells two builds of one version apart

    @property
    def minor(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.version)[:2]))

    @property
    def release(self) -> str:
        return ".".join(re.findall(r"\d+", self.version)[:3])


@dataclasses.dataclass(frozen=True)
class Interpreter:
    path: str
    version: str
    abi: str
    headers: str
    absent: list[str]  # of the modules that the set-up may need
    torch: Torch | None

    def missing_packages(self) -> list[str]:
        """What Debian calls the things that compiling for it needs."""
        has_compiler = os.environ.get("CXX") or any(map(shutil.which, ("c++", "g++", "clang++")))
        has_headers = Path(self.headers, "Python.h").exists()
        return ["g++"] * (not has_compiler) + [f"python{self.version}-dev"] * (not has_headers)

    def install(self, *arguments: str | Path) -> None:
        os.environ.update(PIP_USER="0", PIP_REQUIRE_VIRTUALENV="0")  # the user's settings must not send it elsewhere
        command = self.path, "-m", "pip", "install", "--disable-pip-version-check", *arguments
        steps.run("pip install", cache.folder() / "pip.log", *command)

    def make_environment(self, folder: Path) -> Interpreter:
        steps.run(
            "making a virtual environment", cache.folder() / "pip.log", self.path, "-m", "venv", "--clear", folder
        )
        return dataclasses.replace(self, path=str(folder / "bin/python"))

    def modules(self, *requirements: str) -> Path:
        """A folder of the cache that holds these."""
        folder = cache.folder() / "modules" / cache.digest(self.abi, *requirements)
        with cache.lock("modules"):
            if not folder.is_dir():
                cache.say(f"installing {' '.join(requirements)} into {folder}")
                installer = self.make_environment(cache.folder() / f"pip-{self.abi}") if "pip" in self.absent else self
                partial = folder.with_suffix(".partial")
                shutil.rmtree(partial, ignore_errors=True)
                installer.install("--target", partial, *requirements)
                partial.rename(folder)
        return folder


def _torch_at(origin: str | None) -> Torch | None:
    if origin is None or not (file := Path(origin).with_name("version.py")).exists():
        return None
    text = file.read_text(encoding="utf-8")
    version = re.search(r"""^__version__ = ['"](.*)['"]""", text, re.MULTILINE)
    return Torch(file.parent, version[1], cache.digest(text)) if version else None


def inspect(python: str | Path) -> Interpreter | None:
    if not shutil.which(python):
        return None
    # Elsewhere, since a folder called torch in the working folder is not what the workers import.
    command = [os.path.abspath(shutil.which(python) or python), "-c", _QUESTIONS]
    asked = subprocess.run(command, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if asked.returncode != 0:
        return None
    path, version, abi, headers, absent, origin = json.loads(asked.stdout.splitlines()[-1])
    return Interpreter(path, version, abi, headers, absent, _torch_at(origin))
