"""Starts dpcheck in the background, and finds every process that stems from it."""

import contextlib
import json
import os
import signal
import subprocess
import time
import uuid
from pathlib import Path

import pytest

SMALL = "model: {kind: tagger}\nstrategies: ddp\nhard_splits: false\ndata: {batches: %d}\nsteps: %d\n"
FILES = {"a.yaml": SMALL % (1, 1), "b.yaml": SMALL % (600, 600), "c.yaml": SMALL % (1, 1)}


def wait_until(condition, patience=120):
    deadline = time.monotonic() + patience
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return result


class Job:
    def __init__(self, line, folder):
        self.folder, self.mark = folder, f"JOB_MARK={uuid.uuid4()}"
        (folder / "tmp").mkdir()
        env = {**os.environ, "NO_COLOR": "1", "TMPDIR": str(folder / "tmp"), "JOB_MARK": self.mark.partition("=")[2]}
        with open(folder / "errors.txt", "w") as errors:
            self.process = subprocess.Popen(
                line, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=errors, text=True, start_new_session=True
            )

    def processes(self, variable="", program=""):
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                variables = (entry / "environ").read_bytes().decode(errors="replace").split("\0")
                if self.mark in variables and variable in variables and program in ("", (entry / "exe").resolve().name):
                    found.append(int(entry.name))
        return sorted(found)

    def await_first_result(self):
        assert any(line.startswith("pass a:") for line in iter(self.process.stdout.readline, ""))

    def wait_until(self, condition):
        return wait_until(condition)

    def end(self):
        """Its status, once it has left nothing behind."""
        began = time.monotonic()
        self.process.wait(timeout=120)
        print(f"status {self.process.returncode} after {time.monotonic() - began:.1f} s")
        assert wait_until(lambda: not self.processes(), 10), "a process was left behind"
        assert not list(self.folder.rglob("*.part"))
        return self.process.returncode

    @property
    def report(self):
        return json.loads((self.folder / "report.json").read_text())

    @property
    def verdicts(self):
        return {scenario["name"]: scenario["verdict"] for scenario in self.report["scenarios"]}

    def assert_interrupted_after_a(self):
        """The signal may come before b has begun."""
        first, *later = self.report["scenarios"]
        assert (self.report["exit_status"], first["name"], first["verdict"]) == (130, "a", "consistent")
        ends = [(one["name"], one["verdict"], "interrupted" in json.dumps(one)) for one in later]
        assert ends in ([], [("b", "inconclusive", True)])

    @property
    def errors(self):
        return (self.folder / "errors.txt").read_text()


@pytest.fixture
def start(command, write_files):
    """`start(*paths, launcher=())`: a.yaml and c.yaml are quick, and b.yaml is long enough to be disturbed."""
    jobs = []

    def begin(*words, launcher=(), files=FILES, verb="run"):
        options = ["--devices=virtual", "--gpus=2", "--json=report.json", *["--jobs=1"] * (verb == "run")]
        jobs.append(Job([*launcher, command, verb, *options, *words], write_files(files)))
        return jobs[-1]

    yield begin
    for job in jobs:
        for process in job.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
        job.process.stdout.close()
        job.process.wait()
