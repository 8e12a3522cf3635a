"""What every part is given: the options, the engine's Python and the machine."""

import dataclasses
import functools
import os
import platform
import re
from pathlib import Path
from typing import Any

from figures import GIB
from timed_runs import Skipped, timed

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent

# In a process of its own, since torch's pages in this one would take their share out of the workers' Pss.
ASK_TORCH = """
import importlib.util, json, torch
print(json.dumps({
    "version": torch.__version__,
    "folder": torch.__path__[0],
    "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
    "libraries": list(filter(importlib.util.find_spec, ("accelerate", "lightning", "torchvision", "transformers"))),
}))
"""


@dataclasses.dataclass
class Bench:
    dpcheck: Path
    cases: Path
    repeats: int | None
    limit: int | None
    baseline_every: int

    @property
    def engine(self) -> Path:
        return Path(os.environ.get("DPCHECK_ENGINE") or self.dpcheck.resolve().parents[1] / "lib/dpcheck")

    @functools.cached_property
    def python(self) -> str:
        """The workers' interpreter, so that the baselines have the same torch."""
        return os.environ.get("DPCHECK_PYTHON") or (self.engine / "python.txt").read_text().strip()

    @functools.cached_property
    def torch(self) -> dict[str, Any]:
        return timed([self.python, "-c", ASK_TORCH]).json_lines()[0]

    def need_gpu(self) -> None:
        if not self.torch["gpu"]:
            raise Skipped("no GPU")

    def need(self, *libraries: str) -> None:
        if missing := [name for name in libraries if name not in self.torch["libraries"]]:
            raise Skipped(f"no {missing[0]}")

    def hardware(self) -> str:
        named = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GIB
        return (
            f"{len(os.sched_getaffinity(0))} cores of {named[1] if named else platform.machine()}, {memory:.0f} GiB, "
            f"{self.torch['gpu'] or 'no GPU'}, torch {self.torch['version']}, prior load {os.getloadavg()[0]:.1f}"
        )
