"""Runs the dpcheck command on behalf of Python code."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import tempfile
from typing import Any

from . import _engine
from ._result import Result

# These variables are dropped, so that a script under mpirun, torchrun or srun runs a check of its own.
_LAUNCHER = ("OMPI_", "PMI_", "PMIX_", "TORCHELASTIC_", "SLURM_STEP")


def run(arguments: list[str]) -> list[Result]:
    """`dpcheck run ARGUMENTS`. Raises ValueError for a wrong call, and RuntimeError if no scenario could be checked."""
    environment = {name: value for name, value in _engine.environment().items() if not name.startswith(_LAUNCHER)}
    with tempfile.TemporaryDirectory(prefix="dpcheck-") as folder:
        path = os.path.join(folder, "report.json")
        command = [*_engine.command(), "run", "--json", path, *arguments]
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            try:
                printed = process.communicate()[1].decode(errors="replace").strip()
            except BaseException:
                process.send_signal(signal.SIGINT)
                raise
        report: dict[str, Any] = {"scenarios": []}
        if os.path.exists(path):
            with open(path, encoding="utf-8") as file:
                report = json.load(file)
    if process.returncode == 2:
        raise ValueError("\n".join(error for one in report["scenarios"] for error in one["errors"]) or printed)
    if not report["scenarios"]:
        raise RuntimeError(printed)
    return [Result(scenario) for scenario in report["scenarios"]]
