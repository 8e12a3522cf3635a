"""The real launchers on a project that builds in a second, with a torch that is only a version number."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(stand_in NONE)
add_custom_target(command ALL COMMAND sh "${PROJECT_SOURCE_DIR}/src/build.sh" "${PROJECT_SOURCE_DIR}" VERBATIM)
add_custom_target(scripts DEPENDS command)
add_custom_target(models ALL COMMAND touch "${PROJECT_SOURCE_DIR}/models-built" VERBATIM)
if(DPCHECK_BUILD_TESTS)
  file(TOUCH "${PROJECT_SOURCE_DIR}/tests-configured")
  enable_testing()
  add_test(NAME python COMMAND "${Python_EXECUTABLE}" -m pytest -q -rfEs "${PROJECT_SOURCE_DIR}/tests")
endif()
"""
BUILD = """set -e
echo compiler output
taskset -pc $$ >> "$1/builds"
mkdir -p bin
install "$1/src/command.sh" bin/dpcheck
"""
COMMAND = """#!/bin/sh
printf '%s\\n' "$@"
exit "${STATUS:-0}"
"""
# The real one would install packages, so every test has this one in front of it.
APT_GET = 'echo "apt-get $*" >> "$CALLS"; exit "${APT_STATUS:-0}"'


class Checkout:
    def __init__(self, folder):
        self.folder = folder
        self.root = folder / "a checkout"
        self.cache = folder / "a cache"
        self.site = folder / "site"
        shutil.copytree(ROOT / "launch", self.root / "launch")
        shutil.copytree(ROOT / "src/python", self.root / "src/python")
        self.write("CMakeLists.txt", PROJECT)
        self.write("src/build.sh", BUILD)
        self.write("src/command.sh", COMMAND)
        self.set_torch("2.11.0+cpu")
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith(("DPCHECK", "PYTEST"))},
            "DPCHECK_CACHE": str(self.cache),
            "PATH": f"{folder / 'bin'}:{os.environ['PATH']}",
            "PYTHONPATH": f"{self.site}:{os.environ.get('PYTHONPATH', '')}",
            "PIP_NO_INDEX": "1",
            "CALLS": str(folder / "calls"),
        }
        self.add_tool("python3", f'exec "{sys.executable}" "$@"')
        self.add_tool("apt-get", APT_GET)
        self.add_tool("sudo", '[ "$1" != -n ] || shift; exec "$@"')
        self.add_tool("mpirun", "exit 0")

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def add_tool(self, name, script):
        path = self.folder / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def set_torch(self, version):
        (self.site / "torch").mkdir(parents=True, exist_ok=True)
        (self.site / "torch/__init__.py").write_text("raise ImportError('the launchers must not import torch')")
        (self.site / "torch/version.py").write_text(f"__version__ = '{version}'\n")

    def start(self, *arguments, program="launch/dpcheck", before=(), **variables):
        command = [*before, self.root / program, *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=self.environment | variables, **pipes)

    def run(self, *arguments, **options):
        process = self.start(*arguments, **options)
        stdout, stderr = process.communicate()
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def builds(self):
        """For each build so far, the cores that it could use."""
        return [line.split()[-1] for line in read_lines(self.root / "builds")]

    def calls(self):
        return read_lines(self.folder / "calls")


def read_lines(path):
    return path.read_text().splitlines() if path.exists() else []
