"""Times whole processes, and refuses the time of one that did not do its work."""

import contextlib
import dataclasses
import json
import os
import shlex
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tree_memory

Command = Sequence[object]
Environment = Mapping[str, object]


class Refused(Exception):
    """A run failed or gave the wrong result, so its time means nothing."""


class Skipped(Exception):
    """This machine or this call lacks something that a part needs."""


@dataclasses.dataclass
class Run:
    seconds: float
    outputs: list[str]  # of each command
    memory: tree_memory.PeakSampler | None

    def json_lines(self) -> list[dict[str, Any]]:
        lines = [json.loads(line) for line in self.outputs[0].splitlines() if line.startswith("{")]
        if not lines:
            raise Refused(f"no figures were printed:\n{self.outputs[0]}")
        return lines


def timed(*commands: Command, env: Environment | None = None, status: int = 0, memory: bool = False) -> Run:
    """Runs the commands side by side; each must exit with `status`. `memory` samples the first one's tree."""
    if memory and not tree_memory.is_measurable():
        raise Skipped("this kernel's /proc lacks Pss_Anon or the lists of children")
    lines = [[str(word) for word in command] for command in commands]
    environment = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    with contextlib.ExitStack() as stack:
        logs = [stack.enter_context(tempfile.TemporaryFile("w+", errors="replace")) for _ in lines]
        began = time.perf_counter()
        processes = []
        for line, log in zip(lines, logs, strict=True):
            try:
                process = subprocess.Popen(line, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            except OSError as error:
                raise Refused(f"cannot start {line[0]}: {error.strerror}") from error
            stack.callback(process.terminate)
            processes.append(process)
        sampler = tree_memory.PeakSampler(processes[0].pid) if memory else None
        if sampler:
            sampler.start()
            stack.callback(sampler.stop)
        statuses = [process.wait() for process in processes]
        seconds = time.perf_counter() - began
        for log in logs:
            log.seek(0)
        outputs = [log.read() for log in logs]
    for line, got, output in zip(lines, statuses, outputs, strict=True):
        if got != status:
            raise Refused(f"exit status {got}, not {status}\n{shlex.join(line)}\n{output[-3000:]}")
    return Run(seconds, outputs, sampler)


def check(
    dpcheck: Path,
    files: Sequence[Path],
    strategy: str,
    gpus: int = 2,
    devices: str = "virtual",
    *,
    codes: Sequence[str] = (),
    env: Environment | None = None,
    memory: bool = False,
) -> Run:
    """One `dpcheck run`. Every file must be consistent or, given `codes`, have one of them as its first finding."""
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        options = ["--strategy", strategy, "--gpus", gpus, "--devices", devices, "--json", report, "--out", scratch]
        run = timed([dpcheck, "run", *files, *options], env=env, status=1 if codes else 0, memory=memory)
        scenarios = json.loads(report.read_text(encoding="utf-8"))["scenarios"] if report.exists() else []
    if len(scenarios) != len(files):
        raise Refused(f"{len(scenarios)} of {len(files)} scenarios were reported\n{run.outputs[0][-3000:]}")
    for scenario in scenarios:
        found = [finding["code"] for finding in scenario["findings"]]
        if not (found and found[0] in codes if codes else scenario["verdict"] == "consistent"):
            wanted = " or ".join(codes) or "consistent"
            raise Refused(f"{scenario['name']} is {scenario['verdict']} {found}, not {wanted}")
    return run


def in_turns(repeats: int, *sides: Callable[[], float]) -> list[float]:
    """Each side's median. They take turns, so that a change in the machine's load reaches them all."""
    rounds = [[side() for side in sides] for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]
