"""Prepares a process of the script before its first line. Nothing here imports torch before the script does."""

from __future__ import annotations

import json
import os
import random
import sys
import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import _import_time
from .._schema import Repair
from ..virtual_gpu._rebind import when_imported
from . import tracebacks

if TYPE_CHECKING:
    from .run import Run


class Start:
    run: Run

    def __init__(self) -> None:
        tracebacks.install()
        # A compiled model runs as the eager one that it stands for, since compiled code hides its calls.
        os.environ["TORCHDYNAMO_DISABLE"] = "1"
        self._environment = dict(os.environ)
        self._random_state = random.getstate()
        self._numpy_state = b""
        when_imported("numpy.random", self._note_numpy_state)
        _import_time.shorten()
        self._unseeded = random.Random()
        self.before_failing: list[Callable[[BaseException], None]] = []

    def _note_numpy_state(self, module: Any) -> None:
        self._numpy_state = module.get_state()[1].tobytes()

    def install(self) -> None:
        """Once torch is imported."""
        from . import hooks

        self.run = hooks.install(self._unseeded, self.before_failing)
        changed = {name: value for name, value in os.environ.items() if self._environment.get(name) != value}
        self.run.at_finish.append(lambda: self._leave_imports(changed))

    def begin(self, is_fork: bool = False) -> None:
        run = self.run
        run.begin(os.environ["DPCHECK_CAPTURE"])
        # A script that sets no seed gets one, so that every run is alike. Ranks must still draw unlike each other.
        name = sys.modules["multiprocessing"].current_process().name
        spawned = (
            run.settings.seed,
            name,
            sys.argv[1:],
            os.getenv("RANK", os.getenv("NODE_RANK", "0")),
            os.getenv("LOCAL_RANK", "0"),
        )
        if run.has(Repair.SAME_SEEDS):
            spawned = run.settings.seed, "", [], "", ""
        seed = zlib.crc32(repr(spawned).encode())
        self._unseeded.seed(seed)
        if is_fork or random.getstate() == self._random_state:
            random.seed(seed)
        if is_fork or self._numpy_state == sys.modules["numpy"].random.get_state()[1].tobytes():
            sys.modules["numpy"].random.seed(seed)
        sys.modules["torch"].manual_seed(seed)

    def _leave_imports(self, environment: dict[str, str]) -> None:
        """For the fork server: the libraries that the script uses, and what it had set before it imported torch."""
        from .._adapter import frames

        if not self.run.settings.first or self.run.rank != 0:
            return
        files = {
            name: vars(module).get("__file__")
            for name, module in list(sys.modules.items())
            if hasattr(module, "__dict__")
        }
        names = [
            name
            for name, file in files.items()
            if isinstance(file, str)
            and frames.owner_of(file) in (frames.Owner.LIBRARY, frames.Owner.TORCH)
            and "__main__" not in name
            and "__mp_main__" not in name
            and not name.startswith("mpi4py")  # it joins MPI, as a world of one
        ]
        with open(self.run.stored("imports"), "w", encoding="utf-8") as file:
            json.dump({"modules": names, "environment": environment}, file)
