"""Runs the tools of the set-up, with their output in a log."""

from __future__ import annotations

import re
import subprocess
import time
from pathlib import Path

from .._package import SetupError
from .cache import say

_LINES_SHOWN = 30
_SECONDS_BETWEEN_LINES = 45


def run(what: str, log: Path, *command: str | Path) -> None:
    """Now and then, it passes on how far ninja or make has come."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("w") as file:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
    began = time.monotonic()
    with process:
        while process.returncode is None:
            try:
                process.wait(_SECONDS_BETWEEN_LINES)
            except subprocess.TimeoutExpired:
                counts = re.findall(r"^\[ *(\d+/\d+|\d+%)\]", log.read_text(errors="replace"), re.MULTILINE)
                say(f"{what}: {''.join(f'{count}, ' for count in counts[-1:])}{time.monotonic() - began:.0f} s")
    if process.returncode != 0:
        tail = "\n".join(log.read_text(errors="replace").splitlines()[-_LINES_SHOWN:])
        raise SetupError(f"{what} has failed:\n{tail}\nAll of its output is in {log}")
