"""Tools and libraries. They are probed for, not looked up by package name, so any way of installing them counts."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from dpcheck._package import SetupError
from dpcheck._setup import cache, steps

HEADERS = {
    "CLI/CLI.hpp": "libcli11-dev",
    "fmt/format.h": "libfmt-dev",
    "nlohmann/json.hpp": "nlohmann-json3-dev",
    "yaml-cpp/yaml.h": "libyaml-cpp-dev",
}


def _has_header(name: str) -> bool:
    if any(Path(prefix, "include", name).exists() for prefix in os.getenv("CMAKE_PREFIX_PATH", "/none").split(":")):
        return True
    if not (compiler := shutil.which(os.getenv("CXX") or "c++")):
        return Path("/usr/include", name).exists()
    probe = f"#if !__has_include(<{name}>)\n#error\n#endif\n".encode()
    return subprocess.run([compiler, "-E", "-x", "c++", "-"], input=probe, capture_output=True).returncode == 0


def lacking(headers: dict[str, str]) -> list[str]:
    return [package for header, package in headers.items() if not _has_header(header)]


def try_to_install(*packages: str) -> bool:
    as_root = []
    if os.geteuid() != 0:
        as_root = ["sudo"] if sys.stderr.isatty() else ["sudo", "-n"]  # it asks only where someone can answer
    if not shutil.which("apt-get") or (
        as_root and not (shutil.which("sudo") and subprocess.call([*as_root, "true"]) == 0)
    ):
        return False
    cache.say(f"installing Debian packages: {' '.join(packages)}")
    # One dead source fails the update, and may not be the one that we need.
    subprocess.run([*as_root, "apt-get", "-qq", "update"], capture_output=True)
    apt = "env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -y --no-install-recommends"
    try:
        steps.run("apt-get", cache.folder() / "apt.log", *as_root, *apt.split(), *packages)
    except SetupError:
        cache.say(f"apt-get has failed; see {cache.folder() / 'apt.log'}")
        return False
    return True


def require(*packages: str) -> None:
    if packages and not try_to_install(*packages):
        raise SetupError(
            "some packages are missing, and could not be installed. Run this, then try again:\n"
            f"  sudo apt-get update && sudo apt-get install -y {' '.join(packages)}"
        )


def offer_mpi() -> None:
    """Only tests start mpirun by themselves. It is tried once for each cache."""
    tried = cache.folder() / "mpi-tried"
    if not shutil.which("mpirun") and not tried.exists() and not try_to_install("openmpi-bin"):
        cache.say("going on without MPI. For mpirun: sudo apt-get install -y openmpi-bin")
    tried.touch()
